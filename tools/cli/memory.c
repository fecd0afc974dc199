/* Memory that lives until the command ends, and lists of strings in it. */
#include "cli.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static struct kept {
    struct kept *next;
    void *block;
} * kept_blocks;
static pthread_mutex_t keeping = PTHREAD_MUTEX_INITIALIZER;

static void *or_exit(void *block) {
    if (block) return block;
    say("out of host memory");
    exit(FAILED);
}

void *malloc_or_exit(size_t size) { return or_exit(malloc(size ? size : 1)); }

void *keep(void *block) {
    struct kept *entry = malloc_or_exit(sizeof *entry);
    entry->block = or_exit(block);
    pthread_mutex_lock(&keeping);
    entry->next = kept_blocks;
    kept_blocks = entry;
    pthread_mutex_unlock(&keeping);
    return block;
}

void *allocate(size_t count, size_t size) { return keep(calloc(count ? count : 1, size)); }

char *format_string(const char *format, ...) {
    va_list args;
    va_start(args, format);
    char *string;
    const int length = vasprintf(&string, format, args);
    va_end(args);
    return keep(length < 0 ? NULL : string);
}

void release_memory(void) {
    while (kept_blocks) {
        struct kept *entry = kept_blocks;
        kept_blocks = entry->next;
        free(entry->block);
        free(entry);
    }
}

void *make_room(void *items, size_t count, size_t size) {
    /* The capacity is the next power of two, so it needs no field. */
    if (count & (count - 1)) return items;
    void *grown = allocate(2 * count, size);
    return count ? memcpy(grown, items, count * size) : grown;
}

void memory_file_open(memory_file *file) {
    file->stream = or_exit(open_memstream(&file->content, &file->length));
}

const char *memory_file_close(memory_file *file) {
    const bool failed = ferror(file->stream);
    return keep(fclose(file->stream) != 0 || failed ? NULL : file->content);
}

void list_add(string_list *list, const char *item) {
    list->items = make_room(list->items, list->count, sizeof item);
    list->items[list->count++] = item;
}

bool list_has(const string_list *list, const char *item) {
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], item) == 0) return true;
    return false;
}

const char *list_join(const string_list *list, const char *separator) {
    const char *joined = "";
    for (size_t i = 0; i < list->count; i++)
        joined = format_string("%s%s%s", joined, i ? separator : "", list->items[i]);
    return joined;
}
