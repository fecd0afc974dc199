/* The folders that hold compiled kernels: some to read, and at most one to write. */
#pragma once

#include "base/arena.h"
#include "base/log.h"
#include "jit/entry.h"

#include <stdatomic.h>

typedef struct cache {
    arena pool;
    const logger *log;
    const char *folder;      /* NULL: memory only */
    const char *search_path; /* as the environment gave it, or NULL */
    const char **folders;    /* in the order to search; `folder` is the last */
    size_t folder_count;
    atomic_bool warned, warned_of_path; /* of `folder`, and of the read-only ones */
    atomic_uint_fast64_t damaged;
} cache;

/* Touches no file: the folder is made with its first entry. `folder` is kiln_options.cache_dir. */
kiln_status cache_open(cache *store, const char *folder, const logger *log);
void cache_close(cache *store);

/* The image stays empty for an entry that is absent, unreadable or damaged. Fails only for lack of
 * memory, which must not pass for a miss. */
kiln_status cache_read(cache *store, const char *folder, const cache_key *key, kernel_image *image);
kiln_status cache_need_folder(const cache *store);
kiln_status cache_write(cache *store, const cache_key *key, const char *label,
                        const kernel_image *image);
/* Logs the thread's error message as a warning, the first time only. */
void cache_warn(cache *store);
