/* Many small allocations with one owner, freed together. */
#pragma once

#include <stddef.h>

typedef struct arena {
    struct arena_block *blocks;
} arena;

/* Zeroed memory. NULL, with the error message set, when there is none. */
void *arena_alloc(arena *pool, size_t count, size_t size);
char *arena_copy(arena *pool, const char *bytes, size_t length);
char *arena_string(arena *pool, const char *string);
void arena_free(arena *pool);
