#include "heap.h"

#include <cjson/cJSON.h>
#include <dirent.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BLOCKS = 1 << 16 };

static struct {
    bool watching, for_good;
    int failing;
    atomic_int allocations;
    int live_count;
    void *live[MOST_BLOCKS];
} heap;
static pthread_mutex_t listing = PTHREAD_MUTEX_INITIALIZER;

static bool fails(void) {
    if (!heap.watching) return false;
    const int number = ++heap.allocations;
    const bool due =
        number == heap.failing || (heap.for_good && heap.failing && number > heap.failing);
    if (due) errno = ENOMEM;
    return due;
}

static void *remember(void *block) {
    if (!block || !heap.watching) return block;
    pthread_mutex_lock(&listing);
    if (heap.live_count == MOST_BLOCKS) abort();
    heap.live[heap.live_count++] = block;
    pthread_mutex_unlock(&listing);
    return block;
}

static void forget(const void *block) {
    pthread_mutex_lock(&listing);
    int at = block ? heap.live_count - 1 : -1;
    while (at >= 0 && heap.live[at] != block) at--;
    if (at >= 0) heap.live[at] = heap.live[--heap.live_count];
    pthread_mutex_unlock(&listing);
}

#define WRAP(type, name, parameters, ...)                                                          \
    type __real_##name parameters;                                                                 \
    type __wrap_##name parameters { return fails() ? NULL : remember(__real_##name(__VA_ARGS__)); }

WRAP(void *, malloc, (size_t size), size)
WRAP(void *, calloc, (size_t count, size_t size), count, size)
WRAP(char *, strdup, (const char *string), string)
WRAP(char *, realpath, (const char *path, char *resolved), path, resolved)
WRAP(char *, getcwd, (char *buffer, size_t size), buffer, size)

void __real_free(void *block);
void __wrap_free(void *block) {
    forget(block);
    __real_free(block);
}

void *__real_realloc(void *block, size_t size);
void *__wrap_realloc(void *block, size_t size) {
    if (fails()) return NULL;
    forget(block);
    return remember(__real_realloc(block, size));
}

int __real_posix_memalign(void **block, size_t alignment, size_t size);
int __wrap_posix_memalign(void **block, size_t alignment, size_t size) {
    const int result = fails() ? ENOMEM : __real_posix_memalign(block, alignment, size);
    if (result == 0) remember(*block);
    return result;
}

int __real_scandir64(const char *folder, struct dirent ***files, void *filter, void *order);
int __wrap_scandir64(const char *folder, struct dirent ***files, void *filter, void *order) {
    const int count = fails() ? -1 : __real_scandir64(folder, files, filter, order);
    for (int i = 0; i < count; i++) remember((*files)[i]);
    if (count >= 0) remember(*files);
    return count;
}

void heap_watch(int failing, bool for_good) {
    cJSON_InitHooks(&(cJSON_Hooks){__wrap_malloc, __wrap_free});
    heap.failing = failing;
    heap.for_good = for_good;
    heap.allocations = heap.live_count = 0;
    heap.watching = true;
}

heap_record heap_stop(void) {
    heap.watching = false;
    return (heap_record){heap.allocations, heap.live_count};
}
