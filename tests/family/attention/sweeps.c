/* Attention beyond the table of cases. */
#include "family/attention/attention.h"
#include "tile_sweep.h"

#include <math.h>

typedef struct kernel_tile {
    const char *kernel;
    int q, kv;
} kernel_tile;

/* The general kernel's tile is fixed. The emulator stops after the first few, unless KILN_TEST_FULL
 * is set. */
enum { FIRST_TILES = 5 };
static const kernel_tile tiles[] = {
    {"general", 16, 32}, {"mma", 128, 64},    {"decode", 16, 64}, {"wgmma", 128, 128},
    {"wgmma", 192, 128}, {"mma", 128, 128},   {"mma", 128, 48},   {"mma", 64, 64},
    {"mma", 64, 32},     {"decode", 32, 128}, {"decode", 32, 64}, {"decode", 16, 128},
    {"wgmma", 128, 96},  {"wgmma", 128, 64},  {"wgmma", 64, 128}, {"wgmma", 64, 64},
};

static void shape_call(workload *sample, const spec *op, kiln_dtype dtype, attention_sizes n) {
    workload_start(sample, op, dtype);
    workload_shape(sample, op, Q, 4, (int64_t[]){n.batch, n.heads, n.queries, n.d});
    workload_shape(sample, op, K, 4, (int64_t[]){n.batch, n.kv_heads, n.keys, n.d});
    workload_shape(sample, op, V, 4, (int64_t[]){n.batch, n.kv_heads, n.keys, n.dv});
    workload_shape(sample, op, op->input_count + OUT, 4,
                   (int64_t[]){n.batch, n.heads, n.queries, n.dv});
    workload_shape(sample, op, op->input_count + LSE, 3, (int64_t[]){n.batch, n.heads, n.queries});
}

static attention_sizes one_head(int64_t queries, int64_t keys) {
    return (attention_sizes){
        .batch = 1, .heads = 1, .kv_heads = 1, .queries = queries, .keys = keys, .d = 8, .dv = 8};
}

static void give_values(workload *sample, int index, const double *values, size_t count) {
    sample->values[index] = values;
    sample->value_counts[index] = (int)count;
}

/* Runs a check on each tile, in f16, with a causal spec. */
static void for_each_tile(void (*check)(kiln_op *, const char *, const kernel_tile *)) {
    for (size_t i = shard; i < (on_gpu || full ? COUNT_OF(tiles) : FIRST_TILES); i += shards) {
        text fields = {0};
        text_format(&fields, "{'causal': true, 'tile': {'kernel': '%s'", tiles[i].kernel);
        text_format(&fields, i == 0 ? "}}" : ", 'q': %d, 'kv': %d}}", tiles[i].q, tiles[i].kv);
        kiln_op *op = load_op(context, "attention", fields.data);
        check(op, fields.data, &tiles[i]);
        assert_false(op->told_passed_over);
        kiln_op_free(op);
        text_free(&fields);
    }
}

static void check_edges(kiln_op *op, const char *fields, const kernel_tile *own) {
    const int queries[] = {0, 1, own->q - 1, own->q, own->q + 1};
    const int keys[] = {1, own->kv - 1, own->kv, own->kv + 1, 2 * own->kv + 1};
    for (size_t i = 0; i < COUNT_OF(queries) * COUNT_OF(keys); i++) {
        workload sample;
        shape_call(&sample, op->spec, KILN_F16,
                   one_head(queries[i / COUNT_OF(keys)], keys[i % COUNT_OF(keys)]));
        check_workload(op, fields, &sample, i);
    }
}

static void lengths_at_the_edges_of_tiles(void **state) {
    (void)state;
    for_each_tile(check_edges);
}

static void check_spoiled_cache(kiln_op *op, const char *fields, const kernel_tile *own) {
    enum { KEYS = 300, WIDTH = 8 };
    const double lengths[] = {0, 1, own->kv - 1, own->kv, own->kv + 1};
    static double cache[COUNT_OF(lengths) * KEYS * WIDTH];
    for (size_t i = 0; i < COUNT_OF(cache); i++)
        cache[i] = (double)(i / WIDTH % KEYS) < lengths[i / WIDTH / KEYS] ? sin((double)i) : NAN;
    attention_sizes n = one_head(19, KEYS);
    n.batch = COUNT_OF(lengths);
    workload sample;
    shape_call(&sample, op->spec, KILN_F16, n);
    workload_shape(&sample, op->spec, LENGTHS, 1, &n.batch);
    give_values(&sample, LENGTHS, lengths, COUNT_OF(lengths));
    give_values(&sample, K, cache, COUNT_OF(cache));
    give_values(&sample, V, cache, COUNT_OF(cache));
    check_workload(op, fields, &sample, 1);
}

static void nan_past_the_lengths_is_ignored(void **state) {
    (void)state;
    for_each_tile(check_spoiled_cache);
}

static void check_large_values(kiln_op *op, const char *fields, const kernel_tile *own) {
    static const double mixed[] = {60000, -59008, 58016, 65504, -60000, 61024, 3, 57024, -65504};
    static const double largest[] = {65504};
    for (int turn = 0; turn < 3; turn++) {
        workload sample;
        shape_call(&sample, op->spec, KILN_F16, one_head(40, own->kv + 9));
        give_values(&sample, V, turn ? mixed : largest, turn ? COUNT_OF(mixed) : 1);
        if (turn == 2) {
            give_values(&sample, Q, mixed, COUNT_OF(mixed) - 2);
            give_values(&sample, K, mixed, COUNT_OF(mixed));
        }
        check_workload(op, fields, &sample, 1);
    }
}

static void halves_near_their_limit_stay_finite(void **state) {
    (void)state;
    for_each_tile(check_large_values);
}

/* Kernels start from the last keys. */
static void check_hidden_blocks(kiln_op *op, const char *fields, const kernel_tile *own) {
    double hidden[4 * 128] = {0};
    const int64_t keys = 4 * own->kv;
    for (int64_t j = 0; j < keys; j++) hidden[j] = j < own->kv || j >= keys - own->kv;
    workload sample;
    shape_call(&sample, op->spec, KILN_F16, one_head(5, keys));
    workload_shape(&sample, op->spec, MASK, 1, &keys)->dtype = KILN_U8;
    give_values(&sample, MASK, hidden, (size_t)keys);
    check_workload(op, fields, &sample, 1);
}

static void the_first_and_last_blocks_may_be_hidden(void **state) {
    (void)state;
    for_each_tile(check_hidden_blocks);
}

static void bend_at_random(kiln_tensor *tensor, bool is_input, bool any_way, uint64_t *seed) {
    const uint64_t bits = random_next(seed);
    if (bits % 4 == 0) bend_pad(tensor, 8);
    if (bits % 4 == 1) {
        tensor->strides[1] = tensor->shape[3];
        tensor->strides[2] = tensor->shape[3] * tensor->shape[1];
    }
    if (is_input && bits / 4 % 16 == 0) tensor->strides[0] = 0;
    if (bits / 64 % 16 == 0) tensor->strides[2] *= -1;
    if (any_way && bits % 4 == 2) bend_transpose(tensor);
    if (any_way && bits / 1024 % 4 == 0) bend_reverse(tensor);
}

static bool try_random_call(const char *kernel, uint64_t seed, bool run) {
    static const char *const causal[] = {"false", "true", "true", "'top_left'"};
    static const int64_t widths[] = {8, 48, 64, 80, 128, 256}, groups[] = {1, 3, 4, 8};
    static const int64_t counts[] = {1, 2, 7, 16, 33, 64, 97, 129, 200, 385}, splits[] = {1, 1, 3};
    attention_sizes n = {.d = widths[seed % COUNT_OF(widths)]};
    const uint64_t bits = random_next(&seed);
    const bool general = kernel[0] == 'g', is_causal = bits % 4 != 0;
    n.dv = bits & 12 ? n.d : PICK(&seed, widths);
    n.batch = bits & 16 ? 2 : 1;
    n.kv_heads = bits & 32 ? 2 : 1;
    n.heads = n.kv_heads * PICK(&seed, groups);
    n.keys = PICK(&seed, counts);
    n.queries = min_i64(PICK(&seed, counts), (on_gpu ? 1600 : 260) / n.heads / n.batch);

    text fields = {0};
    text_format(&fields, "{'causal': %s, 'tile': {'kernel': '%s', 'splits': %d}%s}",
                causal[bits % 4], kernel, (int)PICK(&seed, splits),
                bits & 448 ? "" : ", 'score': '5 * tanh(s / 5)'");
    kiln_op *op = load_op(context, "attention", fields.data);
    workload sample;
    shape_call(&sample, op->spec,
               (kiln_dtype)(KILN_F16 + (bits >> 40) % (kernel[0] == 'w' ? 2 : 3)), n);
    for (int i = Q; i <= V; i++) bend_at_random(&sample.tensors[i], true, general, &seed);
    bend_at_random(&sample.tensors[op->spec->input_count], false, general, &seed);
    if (!(bits & 1536))
        workload_shape(&sample, op->spec, MASK, 2, (int64_t[]){bits & 8192 ? n.queries : 1, n.keys})
            ->dtype = KILN_U8;
    const double lengths[] = {(double)PICK(&seed, counts), (double)PICK(&seed, counts)};
    if (bits & 2048) workload_shape(&sample, op->spec, LENGTHS, 1, &n.batch);
    give_values(&sample, LENGTHS, lengths, COUNT_OF(lengths));
    if (is_causal && bits & 4096) {
        sample.scalars[op->spec->tensor_count + WINDOW] = (double)PICK(&seed, counts);
        sample.given |= operand_bit(op->spec->tensor_count + WINDOW);
    }
    if (run) check_workload(op, fields.data, &sample, seed);
    const bool taken = plans_kernel(op, &sample, kernel);
    kiln_op_free(op);
    text_free(&fields);
    return taken;
}

static void random_calls_match_the_reference(void **state) {
    (void)state;
    static const char *const kernels[] = {"general", "mma", "decode", "wgmma", "wgmma"};
    check_random_calls(try_random_call, kernels, COUNT_OF(kernels), on_gpu || full ? 240 : 30, 66);
}

/* With the planner's own tile: a few queries for `decode`, and many sequences for `mma`. */
static bool try_short_call(const char *kernel, uint64_t seed, bool run) {
    static const int64_t many_keys[] = {65, 129, 192, 200, 385, 512}, few_keys[] = {49, 77, 97};
    const bool decodes = kernel[0] == 'd';
    const uint64_t bits = random_next(&seed);
    attention_sizes n = {.batch = 2, .heads = 4, .kv_heads = 2, .queries = bits & 1 ? 1 : 3};
    n.keys = PICK(&seed, many_keys), n.d = n.dv = bits & 2 ? 64 : 128;
    if (!decodes)
        n = (attention_sizes){.batch = 40,
                              .heads = 2,
                              .kv_heads = 2,
                              .queries = 49,
                              .keys = PICK(&seed, few_keys),
                              .d = 32,
                              .dv = 32};
    text fields = {0};
    text_format(&fields, "{'causal': %s, 'inputs': [{'name': 'bias'}], 'score': 's + bias'}",
                bits & 4 ? "true" : "false");
    kiln_op *op = load_op(context, "attention", fields.data);
    workload sample;
    shape_call(&sample, op->spec, bits & 8 ? KILN_BF16 : KILN_F16, n);
    workload_shape(&sample, op->spec, FIRST_EXTRA, 3, (int64_t[]){n.heads, n.queries, n.keys});
    if (bits & 32)
        workload_shape(&sample, op->spec, MASK, 2, (int64_t[]){n.queries, n.keys})->dtype = KILN_U8;
    return finish_random_call(op, &fields, &sample, kernel, seed, run);
}

static void short_calls_match_the_reference(void **state) {
    (void)state;
    static const char *const kernels[] = {"decode", "decode", "mma"};
    check_random_calls(try_short_call, kernels, COUNT_OF(kernels), on_gpu || full ? 48 : 6, 100);
}

static const char *shapes_for(const tile *wanted) {
    (void)wanted;
    return "{'q': [1, 2, 100, 128], 'k': [1, 1, 400, 128], 'v': [1, 1, 400, 64]}";
}

static void each_tile_is_right_or_refused_in_f32(void **state) {
    (void)state;
    check_search_space(&(tile_sweep){"attention", "", "f32", shapes_for, 150, false});
}

static void each_tile_is_right_or_refused(void **state) {
    (void)state;
    check_search_space(&(tile_sweep){"attention", "", "bf16", shapes_for, 150, true});
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lengths_at_the_edges_of_tiles),
        cmocka_unit_test(nan_past_the_lengths_is_ignored),
        cmocka_unit_test(halves_near_their_limit_stay_finite),
        cmocka_unit_test(the_first_and_last_blocks_may_be_hidden),
        cmocka_unit_test(random_calls_match_the_reference),
        cmocka_unit_test(short_calls_match_the_reference),
        cmocka_unit_test(each_tile_is_right_or_refused_in_f32),
        cmocka_unit_test(each_tile_is_right_or_refused),
    };
    return run_sweeps(argc, argv, tests, COUNT_OF(tests));
}
