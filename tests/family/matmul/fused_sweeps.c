/* Seeded calls with a norm before the product or a rotary embedding after it, and moe_linear with
 * rows too few to sort. */
#include "family/matmul/fusion.h"
#include "random_factors.h"

static int64_t up_to(uint64_t *seed, int64_t most) {
    return 1 + (int64_t)(random_next(seed) % (uint64_t)most);
}

static void bend(kiln_tensor *tensor, uint64_t *seed) {
    const uint64_t lot = random_next(seed) % 20;
    if (lot == 0 && tensor->rank > 1) bend_pad(tensor, 8);
    if (lot == 1 && tensor->rank > 1) bend_transpose(tensor);
    if (lot == 2 && tensor->rank > 0) bend_spread(tensor);
    if (lot == 3) workload_misalign(tensor, 1);
}

static void give(workload *call, const spec *op, int tensor, kiln_tensor shape, uint64_t *seed) {
    bend(workload_shape(call, op, tensor, shape.rank, shape.shape), seed);
}

/* Gives n. The cache may have its heads before its places, or its keys apart from its values. */
static int64_t give_rotary(workload *call, const spec *op, kiln_tensor rows, uint64_t *seed) {
    static const int64_t sizes[] = {2, 10, 16, 24, 64, 128, 264};
    const int first = matmul_of(op)->rotary;
    const int64_t size = PICK(seed, sizes), kv_heads = up_to(seed, 2), heads = up_to(seed, 4) - 1;
    const int64_t page_size = up_to(seed, 5), pages = kiln_tensor_count(&rows) / page_size + 1;
    kiln_tensor *cache = workload_shape(call, op, cache_index(op), CACHE_RANK,
                                        (int64_t[]){pages, page_size, 2, kv_heads, size});
    if (one_in(seed, 3)) {
        cache->strides[AXIS_PLACE] = size;
        cache->strides[AXIS_HEAD] = page_size * size;
        cache->strides[AXIS_PAGE] = kv_heads * page_size * size;
        cache->strides[AXIS_KIND] = pages * kv_heads * page_size * size;
    }
    give(call, op, first + SLOTS, rows, seed);
    if (one_in(seed, 2)) call->tensors[first + SLOTS].dtype = KILN_I32;
    rows.shape[rows.rank++] = size / 2;
    if (one_in(seed, 3)) rows.shape[0] = 1;
    give(call, op, first + COS, rows, seed);
    give(call, op, first + SIN, rows, seed);
    const kiln_tensor weight = {.rank = 2, .shape = {one_in(seed, 3) ? 1 : heads + kv_heads, size}};
    if (matmul_of(op)->head_norm) give(call, op, first + HEAD_NORM_WEIGHT, weight, seed);
    return (heads + 2 * kv_heads) * size;
}

static void make_up_call(workload *call, const spec *op, const char *kernel, uint64_t *seed) {
    static const double ids[] = {3, 11, -1, 3, 0, 17, 3}, bad_ids[] = {20, 1, -2, 1};
    const matmul_settings *settings = matmul_of(op);
    const bool is_gemv = strcmp(kernel, "gemv") == 0, is_few = strcmp(kernel, "few_rows") == 0;
    const bool is_lone = is_gemv ? !settings->routing : is_few && one_in(seed, 3);
    const int64_t most_rows = is_lone ? 1 : is_few || is_gemv ? 9 : 40;
    const int64_t outer = up_to(seed, min_i64(most_rows, 2)),
                  inner = up_to(seed, most_rows / outer);
    const int64_t quad_k = settings->quantized[B].format ? 128 : 32;
    const int64_t k = one_in(seed, 8) ? 2 * up_to(seed, 100)
                      : is_gemv       ? quad_k * up_to(seed, 5120 / quad_k)
                                      : 32 * up_to(seed, 80);
    kiln_tensor x = {.rank = 3, .shape = {outer, inner, k}}, rows = x;
    rows.rank--;
    const int64_t n = settings->rotary ? give_rotary(call, op, rows, seed) : up_to(seed, 70);
    kiln_tensor weight = {.rank = 2, .shape = {n << settings->gated, k}};
    if (settings->routing) {
        weight = (kiln_tensor){.rank = 3, .shape = {20, weight.shape[0], k}};
        if (one_in(seed, 2)) x.shape[1] = 1;
        give(call, op, ROUTING, rows, seed);
        if (one_in(seed, 2)) call->tensors[ROUTING].dtype = KILN_I32;
        const bool bad = one_in(seed, 4);
        call->values[ROUTING] = bad ? bad_ids : ids;
        call->value_counts[ROUTING] = (int)(bad ? COUNT_OF(bad_ids) : COUNT_OF(ids));
    }
    give_factor(call, op, A, x, seed);
    give_factor(call, op, B, weight, seed);
    if (one_in(seed, 2)) workload_shape(call, op, bias_index(op), weight.rank - 1, weight.shape);
    if (settings->norm_weight)
        give(call, op, settings->norm_weight, (kiln_tensor){.rank = 1, .shape = {k}}, seed);
    rows.shape[rows.rank++] = n;
    for (int i = bias_index(op) + 1; i < settings->first_companion; i++)
        give(call, op, i, rows, seed);
    give(call, op, op->input_count, rows, seed);
    call->special = one_in(seed, 6);
}

static kiln_op *make_up_op(text *fields, const char *kernel, bool quantized, uint64_t *seed) {
    static const char *const more_weights[] = {
        "'format': 'u4', 'block': [3, 256], 'scale_dtype': 'bf16', 'offset': true",
        "'format': 'i8', 'block': [1, 128], 'zero': -1.5, 'global_scale': true",
        "'format': 'f8_e5m2', 'block': [0, 0], 'zero': true",
        "'format': 'f4_e2m1', 'block': [1, 384], 'scale_dtype': 'e8m0'"};
    static const char *const weights[] = {
        "'format': 'i8', 'block': [1, 0]", "'format': 'f8_e4m3', 'block': [16, 128]",
        "'format': 'u4', 'block': [1, 128], 'scale_dtype': 'f16', 'zero': true"};
    const bool is_gemv = strcmp(kernel, "gemv") == 0;
    const bool routed = one_in(seed, 3), qkv = !routed && !one_in(seed, 3);
    const bool gated = !qkv && one_in(seed, 2),
               norm = !(qkv || routed || is_gemv) || !one_in(seed, 3);
    text_format(fields, "{'norm': '%s', 'qkv': %s, 'head_norm': '%s', 'gated': %s, ",
                norm ? "rms" : "none", qkv ? "true" : "false",
                qkv && one_in(seed, 4) ? "rms" : "none", gated ? "true" : "false");
    if (one_in(seed, 2)) text_add(fields, "'constant_weight': true, ");
    if (!gated && !(quantized && qkv) && one_in(seed, 4))
        text_add(fields, "'inputs': [{'name': 'skip'}], 'epilogue': 'acc + skip + index() % 5', ");
    if (quantized && one_in(seed, 2))
        text_format(fields, "'quantized': {'weight': {%s}}, ", PICK(seed, more_weights));
    else if (quantized || (!is_gemv && one_in(seed, 2)))
        text_format(fields, "'quantized': {'weight': {%s}}, ", PICK(seed, weights));
    text_format(fields, "'tile': {'kernel': '%s', 'split_k': %s}}", kernel,
                is_gemv                      ? "null"
                : !routed && one_in(seed, 4) ? "2"
                                             : "1");
    return load_op(context, routed ? "moe_linear" : "linear", fields->data);
}

static bool try_op(const char *kernel, bool quantized, uint64_t seed, bool run) {
    static const kiln_dtype dtypes[] = {KILN_BF16, KILN_F16, KILN_BF16, KILN_F32, KILN_F64};
    const uint64_t first = seed;
    text fields = {0};
    kiln_op *op = make_up_op(&fields, kernel, quantized, &seed);
    const size_t kinds = is_on_cuda_cores(kernel) ? COUNT_OF(dtypes) : 3;
    workload call;
    workload_start(&call, op->spec, dtypes[random_next(&seed) % kinds]);
    make_up_call(&call, op->spec, kernel, &seed);
    return finish_random_call(op, &fields, &call, kernel, first, run);
}

static bool try_call(const char *kernel, uint64_t seed, bool run) {
    return try_op(kernel, false, seed, run);
}

static bool try_quantized_call(const char *kernel, uint64_t seed, bool run) {
    return try_op(kernel, true, seed, run);
}

static void calls_of_few_rows_match_the_reference(void **state) {
    (void)state;
    check_random_calls(try_call, (const char *[]){"few_rows"}, 1,
                       full     ? 200
                       : on_gpu ? 40
                                : 10,
                       80);
}

static void calls_of_one_row_match_the_reference(void **state) {
    (void)state;
    check_random_calls(try_call, (const char *[]){"gemv"}, 1, full ? 200 : on_gpu ? 40 : 8, 50);
}

static void quantized_calls_of_one_row_match_the_reference(void **state) {
    (void)state;
    check_random_calls(try_quantized_call, (const char *[]){"gemv"}, 1, full ? 200 : 10, 50);
}

static void calls_with_steps_of_their_own_match_the_reference(void **state) {
    (void)state;
    static const char *const kernels[] = {"wgmma", "mma", "general"};
    check_random_calls(try_call, kernels, COUNT_OF(kernels), full ? 90 : on_gpu ? 24 : 6, 25);
}

static void few_rows_take_one_launch(void **state) {
    (void)state;
#define QKV(rows)                                                                                  \
    "{'dtype': 'bf16', 'shapes': {'x': [" rows ", 4096], 'weight': [6144, 4096], 'norm_weight': "  \
    "[4096], 'cos': [" rows ", 64], 'sin': [" rows ", 64], 'slots': [" rows "], 'cache': [9, 16, " \
    "2, 8, 128]}}"
#define EXPERTS(tokens)                                                                            \
    "{'dtype': 'bf16', 'shapes': {'x': [" tokens ", 1, 2048], 'weight': [128, 1536, 2048], "       \
    "'norm_weight': [2048], 'expert_ids': [" tokens ", 8]}}"
    static const struct {
        const char *spec, *fields, *call;
        int launches;
    } rows[] = {
        {"linear", "{'norm': 'rms', 'qkv': true}", QKV("1"), 1},
        {"linear", "{'norm': 'rms', 'qkv': true}", QKV("4"), 1},
        {"linear", "{'norm': 'rms', 'qkv': true}", QKV("4096"), 3},
        {"moe_linear", "{'norm': 'rms', 'gated': true}", EXPERTS("1"), 1},
        {"moe_linear", "{'norm': 'rms', 'gated': true}", EXPERTS("4096"), 3},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        kiln_op *op = load_op(context, rows[i].spec, rows[i].fields);
        kiln_workload *shapes;
        call bound;
        plan steps;
        assert_ok(kiln_workload_parse(op, json(rows[i].call), &shapes));
        assert_ok(call_bind_workload(op->spec, &shapes->call, &bound));
        op_plan(op, &bound, &steps);
        assert_int_equal(steps.step_count, rows[i].launches);
        kiln_workload_free(shapes);
        kiln_op_free(op);
    }
}

/* A finite term may overflow in f32 beside an infinite one of the other sign, and give NaN. */
static void special_values_turn_within_the_references_range(void **state) {
    (void)state;
    static const char fields[] =
        "{'qkv': true, 'inputs': [{'name': 'skip'}], 'epilogue': 'acc + skip'}";
    kiln_op *op = load_op(context, "linear", fields);
    kiln_workload *shapes;
    assert_ok(kiln_workload_parse(
        op,
        json("{'dtype': 'bf16', 'shapes': {'x': [1, 12], 'weight': [1848, 12], 'skip': [1, 1848],"
             " 'cos': [1, 132], 'sin': [1, 132], 'slots': [1], 'cache': [1, 2, 2, 2, 264]}}"),
        &shapes));
    shapes->call.special = true;
    for (uint64_t seed = 0; seed < 60; seed++) check_workload(op, fields, &shapes->call, seed);
    kiln_workload_free(shapes);
    kiln_op_free(op);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_of_one_row_match_the_reference),
        cmocka_unit_test(quantized_calls_of_one_row_match_the_reference),
        cmocka_unit_test(calls_of_few_rows_match_the_reference),
        cmocka_unit_test(calls_with_steps_of_their_own_match_the_reference),
        cmocka_unit_test(special_values_turn_within_the_references_range),
        cmocka_unit_test(few_rows_take_one_launch)};
    return run_sweeps(argc, argv, tests, COUNT_OF(tests));
}
