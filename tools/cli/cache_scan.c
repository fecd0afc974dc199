/* Finds the files of a cache folder that a command line names, and reads their labels. */
#include "cli.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

/* Shorter ones could be the names of specs: "add" is hexadecimal. */
enum { SHORTEST_KEY = 8 };

typedef struct scan {
    const string_list *names, *archs;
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

static bool is_named(const cache_file *file, const string_list *names) {
    for (size_t i = 0; file->key && i < names->count; i++) {
        const size_t length = strlen(names->items[i]);
        if (length >= SHORTEST_KEY && strncmp(file->key, names->items[i], length) == 0) return true;
    }
    return names->count == 0 || (file->spec && list_has(names, file->spec));
}

/* sm_90a is a way to write sm_90. */
static bool is_for(const cache_file *file, const string_list *archs) {
    return archs->count == 0 || (file->arch && (list_has(archs, file->arch) ||
                                                list_has(archs, format_string("%sa", file->arch))));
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
    if (!is_named(&file, wanted->names) || !is_for(&file, wanted->archs)) return;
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

outcome scan_cache(const char *folder, const string_list *names, const string_list *archs,
                   bool with_ptx, cache_files *found) {
    TRY(checked(kiln_cache_visit(folder, add_file, &(scan){names, archs, with_ptx, found})));
    if (found->count) qsort(found->items, found->count, sizeof *found->items, by_label);
    return DONE;
}

outcome require_each(const string_list *names, const string_list *archs, const cache_files *files) {
    for (size_t i = 0; i < names->count + archs->count; i++) {
        const bool is_name = i < names->count;
        const string_list one = {is_name ? &names->items[i] : &archs->items[i - names->count], 1};
        size_t at = 0;
        while (at < files->count && !(is_name ? is_named : is_for)(&files->items[at], &one)) at++;
        if (at == files->count) return FAIL("the cache has no entry for %s", one.items[0]);
    }
    return DONE;
}
