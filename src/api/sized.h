/* Public structs that start with their size, from callers built against any release. */
#pragma once

#include "base/error.h"

/* Copies what the caller's struct has, which may be NULL, over a zeroed one. Refuses a field that
 * this release does not know, when it is set. */
kiln_status sized_read(const char *name, const void *theirs, void *ours, size_t size);
/* Refuses a size that was never set. NULL passes. */
kiln_status sized_check(const char *name, const void *theirs);
/* Copies as much as the caller's struct holds, and zeroes any rest of it. NULL passes. */
kiln_status sized_write(const char *name, void *theirs, const void *ours, size_t size);
