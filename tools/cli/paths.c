/* What the paths on a command line lead to. */
#include "cli.h"

#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char *folder_of(const char *path) { return dirname(format_string("%s", path)); }
static const char *name_of(const char *path) { return basename(format_string("%s", path)); }

const char *extension_of(const char *path) {
    const char *dot = strrchr(name_of(path), '.');
    return dot ? dot : "";
}

static bool leads_to(const char *path, const struct stat *file) {
    struct stat facts;
    return stat(path, &facts) == 0 && facts.st_dev == file->st_dev && facts.st_ino == file->st_ino;
}

static bool same_existing(const char *a, const char *b) {
    struct stat facts;
    return stat(a, &facts) == 0 && leads_to(b, &facts);
}

bool same_place(const char *a, const char *b) {
    return strcmp(a, b) == 0 || same_existing(a, b) ||
           (strcmp(name_of(a), name_of(b)) == 0 && same_existing(folder_of(a), folder_of(b)));
}

bool is_stdout(const char *path) {
    struct stat facts;
    return fstat(STDOUT_FILENO, &facts) == 0 && leads_to(path, &facts);
}

bool is_special(const char *path) {
    struct stat facts;
    return stat(path, &facts) == 0 && !S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode);
}
