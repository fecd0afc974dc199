#include "base/embedded.h"

#include <string.h>

const embedded_file *embedded_find(const embedded_file *files, const char *name, size_t length) {
    for (; files->name; files++)
        if (*files->name == *name && strncmp(files->name, name, length) == 0 &&
            files->name[length] == '\0')
            return files;
    return NULL;
}
