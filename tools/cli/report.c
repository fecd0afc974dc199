/* Messages on stderr, and pieces of the reports on stdout. */
#include "cli.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

void say(const char *format, ...) {
    va_list args;
    va_start(args, format);
    fflush(stdout); /* keeps results and messages in order when both go to one file */
    flockfile(stderr);
    fputs("kiln: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    funlockfile(stderr);
    va_end(args);
}

const char *problem_of(kiln_status status) {
    return status == KILN_OK ? NULL : format_string("%s", kiln_last_error());
}

void print_json(cJSON *value) {
    puts(keep(cJSON_PrintUnformatted(value)));
    cJSON_Delete(value);
}

cJSON *add_object(cJSON *array) {
    cJSON *object = cJSON_CreateObject();
    cJSON_AddItemToArray(array, object);
    return object;
}

void add_string_or_null(cJSON *object, const char *key, const char *string) {
    cJSON_AddItemToObject(object, key, string ? cJSON_CreateString(string) : cJSON_CreateNull());
}

cJSON *add_result(cJSON *results, const char *spec, const char *error) {
    cJSON *result = add_object(results);
    cJSON_AddStringToObject(result, "spec", spec);
    cJSON_AddBoolToObject(result, "ok", !error);
    if (error) cJSON_AddStringToObject(result, "error", error);
    return result;
}

static string_list dtype_names(uint64_t dtypes) {
    string_list names = {0};
    for (; dtypes; dtypes &= dtypes - 1) list_add(&names, kiln_dtype_name(first_dtype(dtypes)));
    return names;
}

const char *dtypes_text(uint64_t dtypes) {
    const string_list names = dtype_names(dtypes);
    return list_join(&names, ", ");
}

void add_dtypes(cJSON *object, const char *key, uint64_t dtypes) {
    const string_list names = dtype_names(dtypes);
    cJSON *array = cJSON_AddArrayToObject(object, key);
    for (size_t i = 0; i < names.count; i++)
        cJSON_AddItemToArray(array, cJSON_CreateString(names.items[i]));
}

const char *version_text(int64_t version) {
    if (version == 0) return NULL;
    return format_string("%" PRId64 ".%" PRId64, version / 1000, version % 1000 / 10);
}

const char *shape_text(const kiln_tensor *tensor) {
    string_list extents = {0};
    for (int axis = 0; axis < tensor->rank; axis++)
        list_add(&extents, format_string("%" PRId64, tensor->shape[axis]));
    return format_string("[%s]", list_join(&extents, ", "));
}

const char *step_text(const kiln_step_info *step) {
    static const struct {
        const char *origin, *reason;
    } reasons[] = {
        {"pinned", "pinned by the spec"},
        {"tuned", "tuned for a call like this"},
        {"planner", "the planner's choice"},
    };
    const char *reason = step->tile_origin;
    for (size_t i = 0; i < COUNT_OF(reasons); i++)
        if (strcmp(step->tile_origin, reasons[i].origin) == 0) reason = reasons[i].reason;
    return format_string("kernel %s, tile %s (%s)", step->kernel, step->tile, reason);
}

cJSON *add_step(cJSON *steps, const kiln_step_info *step) {
    cJSON *entry = add_object(steps);
    cJSON_AddStringToObject(entry, "kernel", step->kernel);
    cJSON_AddRawToObject(entry, "tile", step->tile);
    cJSON_AddStringToObject(entry, "tile_origin", step->tile_origin);
    const double grid[] = {step->grid[0], step->grid[1], step->grid[2]};
    cJSON_AddItemToObject(entry, "grid", cJSON_CreateDoubleArray(grid, COUNT_OF(grid)));
    cJSON_AddNumberToObject(entry, "threads", step->threads);
    cJSON_AddNumberToObject(entry, "shared_bytes", (double)step->shared_bytes);
    return entry;
}
