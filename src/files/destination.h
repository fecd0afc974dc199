/* Writing to a path that a user chose, which may be a link, a pipe or a device. */
#pragma once

#include "base/file.h"

/* A regular file, or the one that a link leads to, is replaced whole. Anything else is appended
 * to, since renaming would put a file in its place. */
kiln_status destination_write(const char *path, const file_piece *pieces, size_t count);
/* The path that its links lead to, where there may be no file yet. */
kiln_status destination_target(const char *path, text *target);
