/* Seeded routed and gated calls, on every kernel that takes them. */
#include "random_factors.h"

enum { MOST_ROWS = 420, MOST_GROUPS = 7 };

static int64_t up_to(uint64_t *seed, int64_t most) {
    return 1 + (int64_t)(random_next(seed) % (uint64_t)most);
}

static void print_plain_tile(text *out, const char *kernel, bool gated, bool may_split,
                             uint64_t *seed) {
    static const int heights[] = {64, 128, 128, 192, 256}, widths[] = {128, 160, 256, 64, 96};
    static const int clusters[] = {1, 1, 2, 2, 4};
    const bool pingpong = strcmp(kernel, "pingpong") == 0;
    const int splits = may_split && !pingpong && one_in(seed, 3) ? 2 : 1;
    text_format(out, "'tile': {'kernel': '%s', 'split_k': %d", kernel, splits);
    if (pingpong || strcmp(kernel, "wgmma") == 0) {
        const int m = pingpong ? 64 << one_in(seed, 2) : PICK(seed, heights);
        const int n = widths[random_next(seed) % (gated ? 3 : COUNT_OF(widths))];
        text_format(out, ", 'm': %d, 'n': %d", m, n > 160 && (pingpong || m > 128) ? 128 : n);
        text_format(out, ", 'cluster': %d", PICK(seed, clusters));
        if (one_in(seed, 3)) text_add(out, ", 'stages': 2");
    }
    text_add(out, "}");
}

/* Uneven groups, of which some are empty. Some rows may be in none. Gives the count of values. */
static int make_up_routing(routing_kind kind, int64_t rows, int64_t groups, double *values,
                           uint64_t *seed) {
    const bool every_row = one_in(seed, 2);
    if (kind == BY_IDS) {
        const int64_t favourite = up_to(seed, groups) - 1, avoided = up_to(seed, groups) - 1;
        for (int64_t row = 0; row < rows; row++) {
            const int64_t id = every_row ? up_to(seed, groups) - 1 : up_to(seed, groups + 1) - 2;
            values[row] = (double)(id == avoided || one_in(seed, 3) ? favourite : id);
        }
        return (int)rows;
    }
    int64_t start = every_row ? 0 : up_to(seed, rows) / 8;
    for (int64_t group = 0; group <= groups; group++) {
        values[group] = (double)(every_row && group == groups ? rows : start);
        if (!one_in(seed, 4)) start = min_i64(start + up_to(seed, 2 * rows / groups + 1), rows);
    }
    return (int)groups + 1;
}

static void bend_output(kiln_tensor *out, uint64_t *seed) {
    const uint64_t lot = random_next(seed) % 12;
    if (lot == 0) bend_pad(out, 8);
    if (lot == 1) bend_pad(out, 3);
    if (lot == 2) bend_transpose(out);
    if (lot == 3) workload_misalign(out, 1);
}

/* `routing` has room for a value for each row. */
static void make_up_call(workload *call, const spec *op, int64_t most_rows, double *routing,
                         uint64_t *seed) {
    const matmul_settings *settings = matmul_of(op);
    const bool by_ids = settings->routing == BY_IDS;
    const int64_t groups = up_to(seed, MOST_GROUPS), top = by_ids ? up_to(seed, 3) : 1;
    const int64_t tokens = up_to(seed, most_rows / top);
    const int64_t n = one_in(seed, 3) ? up_to(seed, 150) : 8 * up_to(seed, 20);
    const int64_t k = one_in(seed, 6) ? 2 * up_to(seed, 100) : 32 * up_to(seed, 11);
    kiln_tensor x = {.rank = 2, .shape = {tokens, k}}, out = {.rank = 2, .shape = {tokens, n}};
    kiln_tensor weight = {.rank = 3, .shape = {groups, n << settings->gated, k}};
    if (by_ids) {
        x = (kiln_tensor){.rank = 3, .shape = {tokens, one_in(seed, 2) ? top : 1, k}};
        out = (kiln_tensor){.rank = 3, .shape = {tokens, top, n}};
    }
    if (!settings->routing) weight = (kiln_tensor){.rank = 2, .shape = {weight.shape[1], k}};
    give_factor(call, op, A, x, seed);
    give_factor(call, op, B, weight, seed);
    const int bias = bias_index(op), shared_bias = settings->routing && one_in(seed, 4);
    if (one_in(seed, 2))
        workload_shape(call, op, bias, weight.rank - 1 - shared_bias, weight.shape + shared_bias);
    for (int i = bias + 1; i < settings->first_companion; i++)
        workload_shape(call, op, i, out.rank, out.shape);
    bend_output(workload_shape(call, op, op->input_count, out.rank, out.shape), seed);
    if (!settings->routing) return;

    kiln_tensor *given = workload_shape(call, op, ROUTING, out.rank - 1,
                                        by_ids ? out.shape : &(int64_t){groups + 1});
    if (one_in(seed, 2)) given->dtype = KILN_I32;
    if (one_in(seed, 4)) (by_ids ? bend_transpose : bend_reverse)(given);
    call->values[ROUTING] = routing;
    call->value_counts[ROUTING] =
        make_up_routing(settings->routing, tokens * top, groups, routing, seed);
}

/* NULL for a spec that is refused: moe_linear takes no blocks of several rows of x. */
static kiln_op *make_up_op(text *fields, const char *kernel, bool quantized, uint64_t *seed) {
    static const char *const ops[] = {"linear", "grouped_linear", "grouped_linear", "moe_linear",
                                      "moe_linear"};
    static const char *const extras[] = {
        "", "", "", "'out_dtype': 'f32',", "'out_dtype': 'f8_e4m3',", "'constant_weight': true,"};
    const size_t gathering = strcmp(kernel, "pingpong") == 0 ? 2 : 0; /* the ops it does not take */
    const char *name = ops[random_next(seed) % (COUNT_OF(ops) - gathering)];
    const bool routed = strcmp(name, "linear") != 0, gated = !routed || one_in(seed, 2);
    text_format(fields, "{%s 'gated': %s, ", PICK(seed, extras), gated ? "true" : "false");
    if (one_in(seed, 4))
        text_format(fields,
                    "'inputs': [{'name': 'skip'}], 'epilogue': '%s + skip + index() %% 5', ",
                    gated ? "relu(gate) * acc" : "acc");
    if (quantized) {
        print_factors(fields, kernel, true, seed);
        text_add(fields, ", ");
        print_tile(fields, kernel, !routed, seed);
    } else {
        text_format(fields, "'precision': '%s', ", is_on_cuda_cores(kernel) ? "exact" : "tf32");
        print_plain_tile(fields, kernel, gated, !routed, seed);
    }
    text_add(fields, "}");
    kiln_op *op = NULL;
    if (kiln_op_load(context, name, json(fields->data), &op) != KILN_OK)
        assert_non_null(strstr(kiln_last_error(), "a row at a time"));
    return op;
}

static bool try_call(const char *kernel, bool quantized, uint64_t seed, bool run) {
    static const kiln_dtype dtypes[] = {KILN_BF16, KILN_F16, KILN_BF16, KILN_F32, KILN_F64};
    const uint64_t first = seed;
    text fields = {0};
    kiln_op *op;
    while (!(op = make_up_op(&fields, kernel, quantized, &seed))) text_free(&fields);
    const bool hopper = strstr(kernel, "wgmma") || strcmp(kernel, "pingpong") == 0;
    const size_t kinds = quantized ? 3U + is_on_cuda_cores(kernel) : COUNT_OF(dtypes) - hopper;
    double routing[MOST_ROWS];
    workload call;
    workload_start(&call, op->spec, dtypes[random_next(&seed) % kinds]);
    make_up_call(&call, op->spec, strcmp(kernel, "few_rows") ? MOST_ROWS : 40, routing, &seed);
    return finish_random_call(op, &fields, &call, kernel, first, run);
}

static bool plain_call(const char *kernel, uint64_t seed, bool run) {
    return try_call(kernel, false, seed, run);
}

static bool quantized_call(const char *kernel, uint64_t seed, bool run) {
    return try_call(kernel, true, seed, run);
}

static uint64_t calls_for(size_t kernels) { return kernels * (full ? 40 : on_gpu ? 16 : 4); }

static void plain_calls_match_the_reference(void **state) {
    (void)state;
    static const char *const kernels[] = {"wgmma",    "pingpong", "mma",
                                          "few_rows", "cores",    "general"};
    check_random_calls(plain_call, kernels, COUNT_OF(kernels), calls_for(COUNT_OF(kernels)), 50);
}

static void quantized_calls_match_the_reference(void **state) {
    (void)state;
    static const char *const kernels[] = {"mixed_wgmma", "scaled_wgmma", "mma", "few_rows",
                                          "cores"};
    check_random_calls(quantized_call, kernels, COUNT_OF(kernels), calls_for(COUNT_OF(kernels)),
                       25);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(plain_calls_match_the_reference),
                                       cmocka_unit_test(quantized_calls_match_the_reference)};
    return run_sweeps(argc, argv, tests, COUNT_OF(tests));
}
