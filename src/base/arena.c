#include "base/arena.h"

#include "base/error.h"

#include <stdlib.h>
#include <string.h>

/* One heap block an allocation, so that sanitizers see every boundary. */
struct arena_block {
    struct arena_block *next;
    max_align_t data[];
};

void *arena_alloc(arena *pool, size_t count, size_t size) {
    size_t bytes;
    struct arena_block *block = NULL;
    if (!__builtin_mul_overflow(count, size, &bytes) && bytes < SIZE_MAX / 2)
        block = calloc(1, sizeof *block + bytes);
    if (!block) {
        (void)FAIL_MEMORY();
        return NULL;
    }
    block->next = pool->blocks;
    pool->blocks = block;
    return block->data;
}

char *arena_copy(arena *pool, const char *bytes, size_t length) {
    char *copy = arena_alloc(pool, length + 1, 1);
    if (copy && length) memcpy(copy, bytes, length);
    return copy;
}

char *arena_string(arena *pool, const char *string) {
    return arena_copy(pool, string, strlen(string));
}

void arena_free(arena *pool) {
    while (pool->blocks) {
        struct arena_block *block = pool->blocks;
        pool->blocks = block->next;
        free(block);
    }
}
