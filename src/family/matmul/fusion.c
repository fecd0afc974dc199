#include "family/matmul/fusion.h"

#include "plan/sample.h"

#include <inttypes.h>

static kiln_status read_norm(const spec_reader *reader, const char *key, bool *wanted) {
    static const char *const norms[] = {"none", "rms", NULL};
    int norm = 0;
    TRY(json_choice(reader->source, json_get(reader->root, key), norms, &norm));
    *wanted = norm;
    return KILN_OK;
}

static kiln_status refuse(const spec_reader *reader, const char *key, const char *needs) {
    return JSON_FAIL(reader->source, json_get(reader->root, key), "\"%s\" needs %s", key, needs);
}

static kiln_status check_keys(const spec_reader *reader, const matmul_settings *settings, bool norm,
                              bool qkv) {
    const bool linear = settings->linear && !settings->conv;
    if (settings->head_norm && !qkv) return refuse(reader, "head_norm", "\"qkv\"");
    if (norm && !linear)
        return refuse(reader, "norm", "the op linear, grouped_linear or moe_linear");
    if (norm && settings->quantized[A].format)
        return refuse(reader, "norm", "an x that is not quantised");
    if (qkv && (!linear || settings->routing || settings->gated))
        return refuse(reader, "qkv", "the op linear, not gated");
    if (qkv && json_get(reader->root, "out_dtype"))
        return refuse(reader, "qkv", "an output of the call's dtype, with no \"out_dtype\"");
    if ((norm || qkv) && json_get(reader->root, "tiled"))
        return refuse(reader, qkv ? "qkv" : "norm", "storage that is not tiled");
    return KILN_OK;
}

static kiln_status add_input(const spec_reader *reader, const char *name, uint32_t dtypes) {
    const operand added = {.name = name, .dtypes = dtypes, .unnamed = true};
    return json_locate(reader->source, reader->root, spec_add_operand(reader->spec, added));
}

kiln_status fusion_read_inputs(spec_reader *reader, matmul_settings *settings) {
    bool norm = false, qkv = false;
    TRY(read_norm(reader, "norm", &norm));
    TRY(read_norm(reader, "head_norm", &settings->head_norm));
    TRY(json_bool(reader->source, json_get(reader->root, "qkv"), &qkv));
    TRY(check_keys(reader, settings, norm, qkv));
    if (norm) {
        settings->norm_weight = reader->spec->input_count;
        TRY(add_input(reader, "norm_weight", 0));
        reader->spec->operands[settings->norm_weight].constant = reader->spec->operands[B].constant;
    }
    if (!qkv) return KILN_OK;
    settings->rotary = reader->spec->input_count;
    TRY(add_input(reader, "cos", KILN_DTYPE_BIT(KILN_F32)));
    TRY(add_input(reader, "sin", KILN_DTYPE_BIT(KILN_F32)));
    TRY(add_input(reader, "slots", KILN_DTYPE_BIT(KILN_I32) | KILN_DTYPE_BIT(KILN_I64)));
    return settings->head_norm ? add_input(reader, "head_norm_weight", 0) : KILN_OK;
}

kiln_status fusion_add_rest(spec *op) {
    const matmul_settings *settings = matmul_of(op);
    if (settings->rotary)
        TRY(spec_add_operand(op, (operand){.name = "cache", .role = KILN_ROLE_IN_PLACE}));
    if (!settings->norm_weight && !settings->head_norm) return KILN_OK;
    return spec_add_operand(
        op, (operand){
                .name = "eps", .role = KILN_ROLE_SCALAR, .optional = true, .default_value = 1e-5});
}

/* ---- Shapes ---- */

qkv_sizes qkv_sizes_of(const call *bound) {
    const int64_t *cache = bound->tensors[cache_index(bound->spec)]->shape;
    const int64_t heads = bound->tensors[B]->shape[0] / cache[AXIS_ELEMENT];
    return (qkv_sizes){cache[AXIS_ELEMENT], cache[AXIS_PAGE] * cache[AXIS_PLACE],
                       heads - 2 * cache[AXIS_HEAD], heads - cache[AXIS_HEAD], heads};
}

static kiln_status check_cache(const kiln_tensor *cache, int64_t n) {
    const int64_t *shape = cache->shape;
    if (cache->rank != CACHE_RANK || shape[AXIS_KIND] != 2 || shape[AXIS_ELEMENT] == 0 ||
        shape[AXIS_ELEMENT] % 2)
        return FAIL(KILN_ERROR_ARGUMENT,
                    "\"cache\": got shape %s, want [pages, page_size, 2, kv_heads, d], with d "
                    "even and not 0",
                    tensor_shape_text(cache).text);
    if (n % shape[AXIS_ELEMENT] == 0 && n / shape[AXIS_ELEMENT] / 2 >= shape[AXIS_HEAD])
        return KILN_OK;
    return FAIL(KILN_ERROR_ARGUMENT,
                "\"weight\" has %" PRId64 " rows and \"cache\" is %s: want (heads + 2 * kv_heads) "
                "* d rows",
                n, tensor_shape_text(cache).text);
}

kiln_status fusion_infer(const call *bound, const matmul_shapes *logical, kiln_tensor *shapes) {
    const matmul_settings *settings = matmul_of(bound->spec);
    const int rotary = settings->rotary, cache = cache_index(bound->spec);
    if (settings->norm_weight)
        TRY(call_check_broadcast(bound, settings->norm_weight,
                                 &(kiln_tensor){.rank = 1, .shape = {logical->k}}));
    if (!rotary) return KILN_OK;
    TRY(check_cache(bound->tensors[cache], logical->n));
    shapes[cache] = *bound->tensors[cache];
    const qkv_sizes sizes = qkv_sizes_of(bound);
    kiln_tensor rows = logical->out;
    rows.shape[rows.rank - 1] = sizes.head_size / 2;
    TRY(call_check_broadcast(bound, rotary + COS, &rows));
    TRY(call_check_broadcast(bound, rotary + SIN, &rows));
    rows.rank--;
    if (!tensor_same_shape(bound->tensors[rotary + SLOTS], &rows))
        return FAIL(KILN_ERROR_ARGUMENT, "\"slots\": got shape %s, want %s: one for each row of x",
                    tensor_shape_text(bound->tensors[rotary + SLOTS]).text,
                    tensor_shape_text(&rows).text);
    const kiln_tensor turned = {.rank = 2, .shape = {sizes.first_value, sizes.head_size}};
    return settings->head_norm ? call_check_broadcast(bound, rotary + HEAD_NORM_WEIGHT, &turned)
                               : KILN_OK;
}

/* ---- Made-up calls ---- */

double fusion_idle_bytes(const call *bound, int64_t rows) {
    const int64_t slots = qkv_sizes_of(bound).slots;
    const double all = (double)kiln_tensor_bytes(bound->tensors[cache_index(bound->spec)]);
    return rows < slots ? all * (1 - (double)rows / (double)slots) : 0;
}

void fusion_fill_slots(const call *bound, const kiln_tensor *host, bool special, uint64_t *random) {
    const int64_t slots = qkv_sizes_of(bound).slots, bad[] = {slots, -2};
    const int64_t first = (int64_t)(random_next(random) % (uint64_t)max_i64(slots, 1));
    int64_t index[KILN_MAX_RANK] = {0}, row = 0;
    do {
        const int64_t slot = special && row % 3 == 1        ? bad[row / 3 % 2]
                             : row >= slots || row % 7 == 2 ? NO_SLOT
                                                            : (first + slots - row) % slots;
        element_store_integer(host->dtype, tensor_element(host, host->rank, index), slot);
        row++;
    } while (index_next(host->rank, host->shape, index));
}
