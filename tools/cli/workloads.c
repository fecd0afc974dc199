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

static bool uses_call_dtype(const kiln_op *op) {
    for (size_t i = 0; i < describe_op(op).operand_count; i++) {
        const kiln_operand_info operand = describe_operand(op, i);
        if (operand.role != KILN_ROLE_SCALAR && !operand.dtypes) return true;
    }
    return false;
}

const char *call_dtypes(const request *asked, const kiln_op *op, uint64_t *dtypes) {
    const kiln_op_info info = describe_op(op);
    *dtypes = uses_call_dtype(op) ? asked->dtypes : 0;
    const uint64_t refused = *dtypes & ~info.dtypes;
    if (!refused) return NULL;
    return format_string("--dtype %s: %s takes only %s", kiln_dtype_name(first_dtype(refused)),
                         info.name, dtypes_text(info.dtypes));
}

/* A line and a column would mislead in JSON that the user did not type, so there a message names
 * the option. Typed workloads count from that of --shape. */
static const char *parse_workload(const request *asked, const kiln_op *op, size_t index,
                                  kiln_dtype dtype, kiln_workload **workload) {
    const size_t shaped = asked->shape_count > 0;
    const char *typed = index < shaped ? NULL : asked->workloads.items[index - shaped];
    const char *json = with_dtype(typed ? typed : json_of_shapes(asked), dtype);
    const char *problem = problem_of(kiln_workload_parse(op, json, workload));
    if (!problem || json == typed) return problem;
    int place = 0;
    sscanf(problem, "workload:%*[0-9]:%*[0-9]: %n", &place);
    return format_string("--%s: %s", option_name(typed ? OPTION_WORKLOAD : OPTION_SHAPE),
                         problem + place);
}

/* Takes `workload`. */
static void add_once(workload_list *list, kiln_workload *workload) {
    size_t at = 0;
    while (at < list->count && !kiln_workload_equal(list->items[at], workload)) at++;
    if (at < list->count) {
        kiln_workload_free(workload);
        return;
    }
    list->items = make_room(list->items, list->count, sizeof(kiln_workload *));
    list->items[list->count++] = workload;
}

const char *load_workloads(const request *asked, const kiln_op *op, workload_list *list) {
    const size_t typed = (asked->shape_count > 0) + asked->workloads.count;
    const size_t count = typed ? typed : describe_op(op).workload_count;
    uint64_t dtypes;
    const char *problem = call_dtypes(asked, op, &dtypes);
    if (!dtypes) dtypes = KILN_DTYPE_BIT(KILN_NO_DTYPE);
    for (size_t i = 0; i < count; i++) {
        for (uint64_t left = dtypes; left && !problem; left &= left - 1) {
            const kiln_dtype dtype = first_dtype(left);
            kiln_workload *next;
            problem = typed ? parse_workload(asked, op, i, dtype, &next)
                            : problem_of(kiln_op_workload(op, i, dtype, &next));
            if (!problem) add_once(list, next);
        }
    }
    return problem;
}

void free_workloads(workload_list *list) {
    while (list->count) kiln_workload_free(list->items[--list->count]);
}
