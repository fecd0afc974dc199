#include "api/sized.h"

#include <string.h>

enum { LARGEST_STRUCT = 4096 };

static size_t size_of(const void *theirs) { return *(const size_t *)theirs; }

kiln_status sized_check(const char *name, const void *theirs) {
    if (!theirs || (size_of(theirs) > sizeof(size_t) && size_of(theirs) <= LARGEST_STRUCT &&
                    size_of(theirs) % sizeof(size_t) == 0))
        return KILN_OK;
    return FAIL(KILN_ERROR_ARGUMENT, "%s.size is %zu: set it to sizeof(%s)", name, size_of(theirs),
                name);
}

kiln_status sized_read(const char *name, const void *theirs, void *ours, size_t size) {
    memset(ours, 0, size);
    if (!theirs) return KILN_OK;
    TRY(sized_check(name, theirs));
    for (size_t i = size; i < size_of(theirs); i++)
        if (((const char *)theirs)[i])
            return FAIL(KILN_ERROR_ARGUMENT, "%s sets a field that kiln %s does not have", name,
                        kiln_version());
    memcpy(ours, theirs, size_of(theirs) < size ? size_of(theirs) : size);
    return KILN_OK;
}

kiln_status sized_write(const char *name, void *theirs, const void *ours, size_t size) {
    if (!theirs) return KILN_OK;
    TRY(sized_check(name, theirs));
    const size_t skip = sizeof(size_t), room = size_of(theirs);
    memset((char *)theirs + skip, 0, room - skip);
    memcpy((char *)theirs + skip, (const char *)ours + skip, (room < size ? room : size) - skip);
    return KILN_OK;
}
