/* Seeded calls with quantised factors: their formats, blocks, layouts and tiles all at once. */
#include "family/matmul/kernels.h"
#include "random_factors.h"

static bool quantized_call(const char *kernel, uint64_t seed, bool run) {
    static const char *const extras[] = {
        "",
        "",
        "'out_dtype': 'f32',",
        "'out_dtype': 'f8_e4m3',",
        "'constant_weight': true,",
        "'inputs': [{'name': 'skip'}], 'epilogue': 'relu(acc) + skip',"};
    static const kiln_dtype dtypes[] = {KILN_BF16, KILN_F16, KILN_F32};
    const uint64_t first = seed;
    const bool few = strcmp(kernel, "few_rows") == 0, any = is_on_cuda_cores(kernel);
    const bool linear = !one_in(&seed, 4);
    text fields = {0};
    text_format(&fields, "{%s", PICK(&seed, extras));
    print_factors(&fields, kernel, linear, &seed);
    text_add(&fields, ", ");
    print_tile(&fields, kernel, true, &seed);
    text_add(&fields, "}");
    kiln_op *op = load_op(context, linear ? "linear" : "matmul", fields.data);
    const spec *read = op->spec;

    const int64_t batches = one_in(&seed, 4) ? 2 : 1, b_batches = one_in(&seed, 2) ? batches : 1;
    const int64_t m = 1 + (int64_t)(random_next(&seed) % (few ? 16 : 140) / (uint64_t)batches);
    const int64_t n = 1 + (int64_t)(random_next(&seed) % 150);
    const int64_t unit = one_in(&seed, 5) ? 2 : 32;
    const int64_t k =
        unit * (1 + (int64_t)(random_next(&seed) % (uint64_t)((few ? 1400 : 400) / unit)));
    workload call;
    workload_start(&call, read, dtypes[random_next(&seed) % (any ? 3 : 2)]);
    give_factor(&call, read, A, (kiln_tensor){.rank = 3, .shape = {batches, m, k}}, &seed);
    give_factor(&call, read, B,
                linear ? (kiln_tensor){.rank = 2, .shape = {n, k}}
                       : (kiln_tensor){.rank = 3, .shape = {b_batches, k, n}},
                &seed);
    const int64_t out[] = {batches, m, n};
    for (int i = FACTORS + (linear && one_in(&seed, 2)); i < matmul_of(read)->first_companion; i++)
        workload_shape(&call, read, i, i == FACTORS ? 1 : 3, i == FACTORS ? out + 2 : out);
    return finish_random_call(op, &fields, &call, kernel, first, run);
}

static void quantized_calls_match_the_reference(void **state) {
    (void)state;
    static const char *const kernels[] = {"few_rows", "mma", "cores", "general"};
    check_random_calls(quantized_call, kernels, COUNT_OF(kernels),
                       full     ? 400
                       : on_gpu ? 100
                                : 20,
                       50);
}

static void quantized_wgmma_calls_match_the_reference(void **state) {
    (void)state;
    static const char *const kernels[] = {"mixed_wgmma", "scaled_wgmma"};
    check_random_calls(quantized_call, kernels, COUNT_OF(kernels),
                       full     ? 200
                       : on_gpu ? 60
                                : 10,
                       50);
}

/* Narrower tiles decode each weight more often, and a lone consumer hides none of that. */
static void large_4_bit_products_get_large_tiles(void **state) {
    (void)state;
    static const int64_t sizes[][3] = {{4096, 14336, 4096}, {816, 8192, 2048}};
    kiln_op *op = load_op(context, "linear",
                          "{'quantized': {'weight': {'format': 'u4', 'block': [1, 128]}}}");
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const int64_t m = sizes[i][0], n = sizes[i][1], k = sizes[i][2];
        workload sample;
        call bound;
        plan steps;
        workload_start(&sample, op->spec, KILN_BF16);
        workload_shape(&sample, op->spec, A, 2, (int64_t[]){m, k});
        workload_shape(&sample, op->spec, B, 2, (int64_t[]){n, k / 2});
        workload_shape(&sample, op->spec, matmul_of(op->spec)->first_companion, 2,
                       (int64_t[]){n, k / 128});
        assert_ok(call_complete_workload(op->spec, &sample));
        assert_ok(call_bind_workload(op->spec, &sample, &bound));
        plan_call(&bound, &(target){.arch = 90, .sm_count = 132}, &steps);
        assert_in_range(steps.tile.values[AT_M], 112, 160);
        assert_int_equal(steps.tile.values[AT_N], 128);
    }
    kiln_op_free(op);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(quantized_calls_match_the_reference),
                                       cmocka_unit_test(quantized_wgmma_calls_match_the_reference),
                                       cmocka_unit_test(large_4_bit_products_get_large_tiles)};
    return run_sweeps(argc, argv, tests, COUNT_OF(tests));
}
