/* kiln cache: lists, checks, exports and deletes the files that kiln wrote in a cache folder. */
#include "cli.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A writer needs milliseconds; the rest allows for the clocks of machines that share a folder. */
enum { ABANDONED_AFTER_SECONDS = 3600 };

static const char *const state_names[] = {
    [KILN_ENTRY_WHOLE] = "whole",
    [KILN_ENTRY_DAMAGED] = "damaged",
    [KILN_ENTRY_UNFINISHED] = "unfinished",
    [KILN_ENTRY_UNCHECKED] = "unchecked",
};

typedef struct survey {
    const request *asked;
    const char *folder;
    cache_filter filter;
    cache_files files;
    cJSON *report; /* NULL without --json */
} survey;

static const char *size_text(uint64_t bytes) {
    const bool large = bytes >= 1 << 20;
    return format_string("%.1f %s", (double)bytes / (large ? 0x1p20 : 0x1p10),
                         large ? "MiB" : "KiB");
}

static const char *or_unknown(const char *value) { return value ? value : "?"; }

static void add_file_json(cJSON *list, const cache_file *file) {
    cJSON *entry = add_object(list);
    const char *const strings[][2] = {
        {"path", file->path},
        {"key", file->key},
        {"state", state_names[file->state]},
        {"problem", file->problem},
        {"spec", file->spec},
        {"kernel", file->kernel},
        {"dtype", file->dtype},
        {"arch", file->arch},
        {"nvrtc", version_text(file->nvrtc_version)},
        {"kiln", file->kiln},
    };
    for (size_t i = 0; i < COUNT_OF(strings); i++)
        add_string_or_null(entry, strings[i][0], strings[i][1]);
    cJSON_AddRawToObject(entry, "tile", file->tile ? file->tile : "null");
    cJSON_AddNumberToObject(entry, "bytes", (double)file->bytes);
    cJSON_AddNumberToObject(entry, "cubin_bytes", (double)file->cubin_bytes);
    if (file->ptx) cJSON_AddStringToObject(entry, "ptx", file->ptx);
}

static void print_file(const cache_file *file) {
    if (file->problem) {
        printf("%s: %s: %s\n", file->path, state_names[file->state], file->problem);
        return;
    }
    printf("%.12s  %-20s %-4s  %-6s  NVRTC %s  %-9s %10s  %s %s\n", file->key,
           or_unknown(file->spec), or_unknown(file->dtype), or_unknown(file->arch),
           or_unknown(version_text(file->nvrtc_version)), file->cubin_bytes ? "PTX+cubin" : "PTX",
           size_text(file->bytes), or_unknown(file->kernel), or_unknown(file->tile));
}

static void show_file(const survey *cache, const cache_file *file) {
    if (cache->report)
        add_file_json(cJSON_GetObjectItemCaseSensitive(cache->report, "files"), file);
    else
        print_file(file);
}

static uint64_t total_bytes(const cache_files *files) {
    uint64_t bytes = 0;
    for (size_t i = 0; i < files->count; i++) bytes += files->items[i].bytes;
    return bytes;
}

/* ---- list, verify ---------------------------------------------------------------------------- */

/* Gives how many files are damaged or could not be checked. */
static size_t count_states(const survey *cache) {
    size_t counts[COUNT_OF(state_names)] = {0};
    string_list parts = {0};
    for (size_t i = 0; i < cache->files.count; i++) counts[cache->files.items[i].state]++;
    for (size_t state = 0; state < COUNT_OF(counts); state++) {
        cJSON_AddNumberToObject(cache->report, state_names[state], (double)counts[state]);
        if (counts[state] || state == KILN_ENTRY_WHOLE)
            list_add(&parts, format_string("%zu %s", counts[state], state_names[state]));
    }
    const uint64_t bytes = total_bytes(&cache->files);
    cJSON_AddNumberToObject(cache->report, "bytes", (double)bytes);
    if (!cache->report)
        printf("in %s: %s; %s\n", cache->folder, list_join(&parts, ", "), size_text(bytes));
    return counts[KILN_ENTRY_DAMAGED] + counts[KILN_ENTRY_UNCHECKED];
}

static outcome list(survey *cache) {
    for (size_t i = 0; i < cache->files.count; i++) show_file(cache, &cache->files.items[i]);
    count_states(cache);
    return DONE;
}

static outcome verify(survey *cache) {
    for (size_t i = 0; i < cache->files.count; i++)
        if (cache->files.items[i].problem) show_file(cache, &cache->files.items[i]);
    TRY(require_each(&cache->filter, &cache->files));
    const size_t bad = count_states(cache);
    if (bad == 0) return DONE;
    return FAIL(
        "%zu of the entries cannot be used; `kiln compile` replaces those that it needs, and "
        "`kiln cache prune` deletes the damaged",
        bad);
}

/* ---- export ---------------------------------------------------------------------------------- */

static outcome export_file(const survey *cache, cache_file *file) {
    const char *into = cache->asked->into;
    if (!file->ptx) return FAIL("%s cannot be exported: %s", file->path, file->problem);
    if (into) {
        const char *path = format_string("%s/%s.ptx", into, file->key);
        TRY(checked(kiln_write_bytes(path, file->ptx, strlen(file->ptx))));
        file->ptx = NULL;
    }
    if (into || cache->report)
        show_file(cache, file);
    else
        fputs(file->ptx, stdout);
    return DONE;
}

static outcome export(survey *cache) {
    const char *into = cache->asked->into;
    cache_file *const files = cache->files.items;
    size_t count = 0;
    for (size_t i = 0; i < cache->files.count; i++)
        if (files[i].key) files[count++] = files[i]; /* a temporary file is no entry */
    if (count == 0)
        return FAIL("%s has no such entry: see `kiln cache list`%s", cache->folder,
                    cache->filter.names.count ? "; " SHARED_KERNELS : "");
    if (count > 1 && !into && !cache->report)
        return FAIL(
            "%zu entries match: name one by its key from `kiln cache list`, or give --into DIR",
            count);
    if (into && mkdir(into, 0777) != 0 && errno != EEXIST)
        return FAIL("cannot make the folder %s: %s", into, strerror(errno));
    outcome result = DONE;
    for (size_t i = 0; i < count; i++)
        if (export_file(cache, &files[i]) != DONE) result = FAILED;
    return result;
}

/* ---- prune, clear ---------------------------------------------------------------------------- */

static bool is_rubbish(const cache_file *file) {
    return file->state == KILN_ENTRY_DAMAGED ||
           (file->state == KILN_ENTRY_UNFINISHED && file->idle_seconds > ABANDONED_AFTER_SECONDS);
}

static int first_to_go(const void *left, const void *right) {
    const cache_file *a = left, *b = right;
    if (is_rubbish(a) != is_rubbish(b)) return is_rubbish(b) - is_rubbish(a);
    if (a->idle_seconds != b->idle_seconds) return a->idle_seconds > b->idle_seconds ? -1 : 1;
    return strcmp(a->path, b->path);
}

/* `bytes` is what the folder holds by now. */
typedef bool verdict(const request *asked, const cache_file *file, uint64_t bytes);

static bool is_surplus(const request *asked, const cache_file *file, uint64_t bytes) {
    if (is_rubbish(file) || file->state == KILN_ENTRY_UNFINISHED) return is_rubbish(file);
    return (asked->given[OPTION_OLDER_THAN] && file->idle_seconds >= asked->max_seconds) ||
           (asked->given[OPTION_MAX_SIZE] && (double)bytes > asked->max_bytes);
}

static bool is_any(const request *asked, const cache_file *file, uint64_t bytes) {
    (void)asked, (void)file, (void)bytes;
    return true;
}

static outcome delete_files(survey *cache, verdict *must_go) {
    const bool pretend = cache->asked->given[OPTION_PRETEND];
    const size_t count = cache->files.count;
    if (count) qsort(cache->files.items, count, sizeof(cache_file), first_to_go);
    const uint64_t before = total_bytes(&cache->files);
    uint64_t bytes = before;
    size_t deleted = 0;
    outcome result = DONE;
    for (size_t i = 0; i < count; i++) {
        const cache_file *file = &cache->files.items[i];
        if (!must_go(cache->asked, file, bytes)) continue;
        if (file->is_link) {
            say("%s stays: it is a link, which kiln did not make", file->path);
        } else if (!pretend && unlink(file->path) != 0 && errno != ENOENT) {
            result = FAIL("cannot delete %s: %s", file->path, strerror(errno));
        } else {
            if (pretend || cache->report || cache->asked->given[OPTION_VERBOSE])
                show_file(cache, file);
            bytes -= file->bytes;
            deleted++;
        }
    }
    cJSON_AddNumberToObject(cache->report, "deleted_bytes", (double)(before - bytes));
    cJSON_AddNumberToObject(cache->report, "bytes", (double)bytes);
    if (!cache->report)
        printf("in %s: %s %zu of %zu file%s, %s of %s\n", cache->folder,
               pretend ? "would delete" : "deleted", deleted, count, plural(count),
               size_text(before - bytes), size_text(before));
    return result;
}

static outcome prune(survey *cache) { return delete_files(cache, is_surplus); }
static outcome clear(survey *cache) { return delete_files(cache, is_any); }

/* ---- Choosing the action --------------------------------------------------------------------- */

static const struct action {
    const char *name;
    outcome (*run)(survey *cache);
    unsigned options;  /* beyond those that all take */
    unsigned suspects; /* as in a cache_filter */
    bool needs_folder; /* else one that was never made is an empty cache */
} actions[] = {
    {"list", list, 0, 0, false},
    {"verify", verify, 0, STATE(DAMAGED) | STATE(UNCHECKED), true},
    {"export", export, TAKES(INTO), 0, true},
    /* An unchecked file may be another version's whole entry, of a spec that was not named. */
    {"prune", prune, TAKES(MAX_SIZE) | TAKES(OLDER_THAN) | TAKES(PRETEND), STATE(DAMAGED), false},
    {"clear", clear, TAKES(PRETEND), 0, false},
};

static outcome find_action(const request *asked, const struct action **found) {
    string_list names = {0};
    unsigned foreign = 0;
    for (size_t i = 0; i < COUNT_OF(actions); i++) {
        if (asked->words.count && strcmp(asked->words.items[0], actions[i].name) == 0)
            *found = &actions[i];
        list_add(&names, actions[i].name);
        foreign |= actions[i].options;
    }
    if (!*found) return MISUSE("kiln cache needs one of %s", list_join(&names, ", "));
    for (option_id id = 0; id < OPTION_END; id++)
        if (asked->given[id] && (foreign & ~(*found)->options) >> id & 1)
            return MISUSE("kiln cache %s does not take --%s", (*found)->name, option_name(id));
    return DONE;
}

/* Every architecture has the same cache folder, and naming one opens no device. */
static outcome find_folder(const request *asked, const char **folder) {
    kiln_context *context;
    TRY(checked(open_context(asked, DEFAULT_ARCH, &context)));
    const char *own = describe_context(context).cache_dir;
    *folder = own ? format_string("%s", own) : NULL;
    kiln_close(context);
    return *folder ? DONE : FAIL("there is no cache folder: give --cache, or set KILN_CACHE_DIR");
}

outcome command_cache(const request *asked) {
    const struct action *action = NULL;
    survey cache = {.asked = asked};
    TRY(find_action(asked, &action));
    TRY(find_folder(asked, &cache.folder));
    cache.filter = (cache_filter){
        {asked->words.items + 1, asked->words.count - 1}, asked->archs, action->suspects};
    if (action->needs_folder || access(cache.folder, F_OK) == 0 || errno != ENOENT)
        TRY(scan_cache(cache.folder, &cache.filter, action->run == export, &cache.files));
    if (asked->given[OPTION_JSON]) {
        cache.report = cJSON_CreateObject();
        cJSON_AddStringToObject(cache.report, "cache_dir", cache.folder);
        cJSON_AddArrayToObject(cache.report, "files");
    }
    const outcome result = action->run(&cache);
    if (cache.report) print_json(cache.report);
    return result;
}
