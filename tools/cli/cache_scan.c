/* Finds the files of a cache folder that a command line names, and reads their labels. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

/* A shorter prefix of a key could be the name of a spec: "add" is hexadecimal. */
enum { SHORTEST_KEY = 8 };

typedef struct scan {
    const cache_filter *filter;
    bool with_ptx;
    cache_files *found;
} scan;

static const char *member(const cJSON *label, const char *key) {
    const char *value = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(label, key));
    return value ? format_string("%s", value) : NULL;
}

static void read_label(const char *json, cache_file *file) {
    cJSON *label = cJSON_Parse(json);
    const cJSON *tile = cJSON_GetObjectItemCaseSensitive(label, "tile");
    file->spec = member(label, "spec");
    file->kernel = member(label, "entry");
    file->dtype = member(label, "dtype");
    file->arch = member(label, "arch");
    file->kiln = member(label, "kiln");
    file->tile = tile ? keep(cJSON_PrintUnformatted(tile)) : NULL;
    cJSON_Delete(label);
}

static bool is_key(const char *name) {
    return strlen(name) >= SHORTEST_KEY && name[strspn(name, "0123456789abcdef")] == '\0';
}

static bool has_name(const cache_file *file, const char *name) {
    return (file->key && is_key(name) && strncmp(file->key, name, strlen(name)) == 0) ||
           (file->spec && strcmp(file->spec, name) == 0);
}

static bool has_arch(const cache_file *file, const char *arch) {
    return file->arch && strcmp(file->arch, arch) == 0;
}

/* A key is in the file's name, so even a suspect is known not to have another. */
static bool is_chosen(const cache_file *file, const cache_filter *filter) {
    const bool suspect = filter->suspects >> file->state & 1;
    bool named = filter->names.count == 0, targeted = filter->archs.count == 0 || suspect;
    for (size_t i = 0; i < filter->names.count; i++)
        named |=
            has_name(file, filter->names.items[i]) || (suspect && !is_key(filter->names.items[i]));
    for (size_t i = 0; i < filter->archs.count; i++)
        targeted |= has_arch(file, filter->archs.items[i]);
    return named && targeted;
}

static void read_facts(cache_file *file) {
    struct stat facts;
    file->is_link = lstat(file->path, &facts) == 0 && S_ISLNK(facts.st_mode);
    if (stat(file->path, &facts) != 0) return;
    file->bytes = (uint64_t)facts.st_size;
    file->idle_seconds =
        difftime(time(NULL), facts.st_atime > facts.st_mtime ? facts.st_atime : facts.st_mtime);
}

static void add_file(void *user, const kiln_cache_entry *entry) {
    const scan *wanted = user;
    const char *name = strrchr(entry->path, '/') + 1;
    cache_file file = {.path = format_string("%s", entry->path),
                       .state = entry->state,
                       .problem = entry->problem ? format_string("%s", entry->problem) : NULL,
                       .nvrtc_version = entry->nvrtc_version,
                       .cubin_bytes = entry->cubin_bytes};
    if (entry->state != KILN_ENTRY_UNFINISHED)
        file.key = format_string("%.*s", (int)strcspn(name, "."), name);
    if (entry->label) read_label(entry->label, &file);
    if (!is_chosen(&file, wanted->filter)) return;
    if (wanted->with_ptx && entry->ptx) file.ptx = format_string("%s", entry->ptx);
    read_facts(&file);
    cache_files *found = wanted->found;
    found->items = make_room(found->items, found->count, sizeof file);
    found->items[found->count++] = file;
}

/* What has no label comes last. */
static int by_label(const void *left, const void *right) {
    const cache_file *a = left, *b = right;
    const char *const pairs[][2] = {{a->spec, b->spec},   {a->arch, b->arch},
                                    {a->dtype, b->dtype}, {a->kernel, b->kernel},
                                    {a->tile, b->tile},   {a->path, b->path}};
    int order = 0;
    for (size_t i = 0; i < COUNT_OF(pairs) && order == 0; i++)
        order = pairs[i][0] && pairs[i][1] ? strcmp(pairs[i][0], pairs[i][1])
                                           : !pairs[i][0] - !pairs[i][1];
    return order;
}

outcome scan_cache(const char *folder, const cache_filter *filter, bool with_ptx,
                   cache_files *found) {
    TRY(checked(kiln_cache_visit(folder, add_file, &(scan){filter, with_ptx, found})));
    if (found->count) qsort(found->items, found->count, sizeof *found->items, by_label);
    return DONE;
}

static bool any_file(const cache_files *files, bool (*has)(const cache_file *, const char *),
                     const char *word) {
    for (size_t i = 0; i < files->count; i++)
        if (has(&files->items[i], word)) return true;
    return false;
}

outcome require_each(const cache_filter *filter, const cache_files *files) {
    for (size_t i = 0; i < filter->names.count; i++) {
        const char *name = filter->names.items[i];
        if (!any_file(files, has_name, name))
            return FAIL("the cache has no entry for %s%s", name,
                        is_key(name) ? "" : "; " SHARED_KERNELS);
    }
    for (size_t i = 0; i < filter->archs.count; i++)
        if (!any_file(files, has_arch, filter->archs.items[i]))
            return FAIL("the cache has no entry for %s", filter->archs.items[i]);
    return DONE;
}
