/* The workloads that --shape, --workload and --dtype ask for. */
#include "cli.h"

#include <string.h>

static const char *json_of_shapes(const request *asked) {
    cJSON *workload = cJSON_CreateObject(), *shapes = cJSON_AddObjectToObject(workload, "shapes");
    for (size_t i = 0; i < asked->shape_count; i++) {
        const named_shape *shape = &asked->shapes[i];
        kiln_tensor extents = {.rank = shape->rank};
        memcpy(extents.shape, shape->extents, sizeof extents.shape);
        cJSON_AddRawToObject(shapes, shape->name, shape_text(&extents));
    }
    const char *json = keep(cJSON_PrintUnformatted(workload));
    cJSON_Delete(workload);
    return json;
}

/* What is no JSON object stays as typed, for the library to say where it goes wrong. */
static const char *with_dtype(const char *json, kiln_dtype dtype) {
    if (dtype == KILN_NO_DTYPE) return json;
    cJSON *workload = cJSON_ParseWithOpts(json, NULL, true);
    if (cJSON_IsObject(workload)) {
        cJSON_DeleteItemFromObjectCaseSensitive(workload, "dtype");
        cJSON_AddStringToObject(workload, "dtype", kiln_dtype_name(dtype));
        json = keep(cJSON_PrintUnformatted(workload));
    }
    cJSON_Delete(workload);
    return json;
}

kiln_status load_workloads(const request *asked, const kiln_op *op, workload_list *list) {
    string_list typed = {0};
    if (asked->shape_count) list_add(&typed, json_of_shapes(asked));
    for (size_t i = 0; i < asked->workloads.count; i++) list_add(&typed, asked->workloads.items[i]);
    const size_t count = typed.count ? typed.count : describe_op(op).workload_count;
    const uint64_t dtypes = asked->dtypes ? asked->dtypes : KILN_DTYPE_BIT(KILN_NO_DTYPE);

    list->items = allocate(count * (size_t)__builtin_popcountll(dtypes), sizeof(kiln_workload *));
    for (size_t i = 0; i < count; i++) {
        for (uint64_t left = dtypes; left; left &= left - 1) {
            const kiln_dtype dtype = first_dtype(left);
            kiln_workload **next = &list->items[list->count];
            const kiln_status status =
                typed.count ? kiln_workload_parse(op, with_dtype(typed.items[i], dtype), next)
                            : kiln_op_workload(op, i, dtype, next);
            if (status != KILN_OK) return status;
            list->count++;
        }
    }
    return KILN_OK;
}

void free_workloads(workload_list *list) {
    while (list->count) kiln_workload_free(list->items[--list->count]);
}
