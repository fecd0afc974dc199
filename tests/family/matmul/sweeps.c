/* Matmul beyond the table of cases. */
#include "family/matmul/kernels.h"
#include "tile_sweep.h"

/* ---- Buffers that count up, against an index calculation of the test's own ---- */

/* Batch, row and column edges of up to two levels, outermost first; 0 ends them. */
typedef struct storage {
    int edges[2][3];
    int batches[2]; /* the two batch axes; 1 broadcasts */
} storage;

typedef struct counted_case {
    const char *tile;
    kiln_dtype dtype;
    int period; /* the count starts again here, so that the type holds it */
    int m, n, k;
    storage a, b, out;
} counted_case;

/* Of element (i, j, r, c), for a matrix of rows by columns. */
static int place_of(const storage *in, int rows, int columns, const int *index) {
    const int extents[] = {in->batches[1], rows, columns};
    int rest[] = {index[1] % extents[0], index[2], index[3]}, spans[] = {1, 1, 1};
    for (int level = 0; level < 2 && in->edges[level][0]; level++)
        for (int axis = 0; axis < 3; axis++) spans[axis] *= in->edges[level][axis];
    int place = index[0] % in->batches[0];
    for (int axis = 0; axis < 3; axis++) {
        place = place * (extents[axis] / spans[axis]) + rest[axis] / spans[axis];
        rest[axis] %= spans[axis];
    }
    for (int level = 0; level < 2 && in->edges[level][0]; level++) {
        for (int axis = 0; axis < 3; axis++) {
            spans[axis] /= in->edges[level][axis];
            place = place * in->edges[level][axis] + rest[axis] / spans[axis];
            rest[axis] %= spans[axis];
        }
    }
    return place;
}

static kiln_tensor counting(const storage *in, int rows, int columns, kiln_dtype dtype, int period,
                            text *edges) {
    int64_t shape[KILN_MAX_RANK] = {in->batches[0], in->batches[1], rows, columns};
    int rank = 4;
    text_add(edges, "[");
    for (int level = 0; level < 2 && in->edges[level][0]; level++) {
        const int *own = in->edges[level];
        text_format(edges, "%s[%d, %d, %d]", level ? "," : "", own[0], own[1], own[2]);
        for (int axis = 0; axis < 3; axis++) shape[1 + axis] /= shape[rank++] = own[axis];
    }
    text_add(edges, "]");
    kiln_tensor tensor;
    assert_ok(kiln_tensor_init(&tensor, NULL, dtype, rank, shape));
    const size_t bytes = kiln_tensor_bytes(&tensor), size = kiln_dtype_size(dtype);
    char *host = malloc(bytes);
    assert_non_null(host);
    for (size_t i = 0; i < bytes / size; i++)
        element_store(dtype, host + i * size, (int)i % period);
    assert_ok(kiln_alloc(context, bytes, &tensor.data));
    assert_ok(kiln_copy(context, tensor.data, host, bytes, NULL));
    assert_ok(kiln_synchronize(context, NULL));
    free(host);
    return tensor;
}

static void compare_counted(const counted_case *row, const float *got) {
    const int64_t extents[] = {row->out.batches[0], row->out.batches[1], row->m, row->n};
    int64_t at[4] = {0};
    do {
        const int i = (int)at[0], j = (int)at[1], r = (int)at[2], c = (int)at[3];
        int64_t sum = 0;
        for (int k = 0; k < row->k; k++)
            sum += (int64_t)(place_of(&row->a, row->m, row->k, (int[]){i, j, r, k}) % row->period) *
                   (place_of(&row->b, row->k, row->n, (int[]){i, j, k, c}) % row->period);
        assert_true(sum < 1 << 24);
        const float value = got[place_of(&row->out, row->m, row->n, (int[]){i, j, r, c})];
        if (value != (float)sum)
            fail_msg("[%d, %d, %d, %d] is %.9g, not %d", i, j, r, c, value, (int)sum);
    } while (index_next(4, extents, at));
}

static void check_counted(const counted_case *row) {
    text fields = {0};
    text_format(&fields, "{'out_dtype': 'f32', 'tile': %s, 'tiled': {'a': ", row->tile);
    const kiln_tensor a = counting(&row->a, row->m, row->k, row->dtype, row->period, &fields);
    text_add(&fields, ", 'b': ");
    const kiln_tensor b = counting(&row->b, row->k, row->n, row->dtype, row->period, &fields);
    text_add(&fields, ", 'out': ");
    const kiln_tensor out = counting(&row->out, row->m, row->n, KILN_F32, 1, &fields);
    text_add(&fields, "}}");
    kiln_op *op = load_op(context, "matmul", fields.data);
    const kiln_arg args[] = {KILN_TENSOR("a", &a), KILN_TENSOR("b", &b), KILN_TENSOR("out", &out)};
    float *got = malloc(kiln_tensor_bytes(&out));
    assert_ok(kiln_launch(op, args, 3, NULL));
    assert_false(op->told_passed_over);
    assert_ok(kiln_copy(context, got, out.data, kiln_tensor_bytes(&out), NULL));
    assert_ok(kiln_synchronize(context, NULL));
    compare_counted(row, got);
    for (size_t i = 0; i < COUNT_OF(args); i++) kiln_free(context, args[i].tensor->data);
    free(got);
    text_free(&fields);
    kiln_op_free(op);
}

#define ALL(...)                                                                                   \
    {{__VA_ARGS__}, {1, 1}}, {{__VA_ARGS__}, {1, 1}}, {                                            \
        {__VA_ARGS__}, { 1, 1 }                                                                    \
    }
#define BATCHED(count, ...)                                                                        \
    {{__VA_ARGS__}, {1, count}}, {{__VA_ARGS__}, {1, count}}, {                                    \
        {__VA_ARGS__}, { 1, count }                                                                \
    }
#define BROADCAST(...)                                                                             \
    {{__VA_ARGS__}, {3, 1}}, {{__VA_ARGS__}, {1, 2}}, {                                            \
        {__VA_ARGS__}, { 3, 2 }                                                                    \
    }
#define ON(kernel) "{'kernel': '" kernel "'}"

static void counting_buffers_give_exact_products(void **state) {
    (void)state;
    enum { NEVER = 1 << 30 };
    static const counted_case rows[] = {
        {"{}", KILN_F32, NEVER, 4, 4, 4, ALL({1, 2, 2})},
        {"{}", KILN_F32, NEVER, 16, 24, 16, ALL({1, 8, 8})},
        {"{}", KILN_F32, NEVER, 16, 24, 8, BATCHED(6, {2, 8, 8})},
        {"{}", KILN_F32, NEVER, 16, 16, 16, ALL({1, 2, 2}, {1, 4, 4})},
        {"{}", KILN_F32, NEVER, 9, 10, 11, BROADCAST({0})},
        {ON("general"),
         KILN_F32,
         NEVER,
         15,
         14,
         6,
         {{{1, 5, 2}}, {3, 1}},
         {{{2, 3, 7}}, {1, 2}},
         {{{0}}, {3, 2}}},
        {ON("cores"), KILN_F32, NEVER, 16, 24, 8, BATCHED(6, {2, 8, 8})},
        {ON("mma"), KILN_F16, 251, 16, 24, 8, BATCHED(6, {2, 8, 8})},
        {ON("mma"), KILN_BF16, 251, 80, 96, 48, ALL({1, 1, 3}, {1, 16, 16})},
        {ON("wgmma"), KILN_BF16, 251, 192, 128, 192, ALL({1, 64, 64})},
        {ON("wgmma"), KILN_F16, 251, 128, 128, 128, BATCHED(4, {1, 2, 2}, {2, 64, 64})},
        {ON("wgmma"), KILN_F16, 251, 128, 64, 64, BROADCAST({1, 64, 64})},
    };
    for (size_t i = shard; i < COUNT_OF(rows); i += shards) check_counted(&rows[i]);
}

/* ---- Seeded random calls ---- */

static void bend_at_random(kiln_tensor *tensor, uint64_t *seed) {
    const uint64_t bits = random_next(seed);
    if (bits % 8 == 0) bend_pad(tensor, 8);
    if (bits % 8 == 1) bend_pad(tensor, 3);
    if (bits % 8 >= 5) bend_transpose(tensor);
    if (bits / 8 % 16 == 0) bend_reverse(tensor);
    if (bits / 128 % 8 == 0) workload_misalign(tensor, 1 + (int64_t)(bits >> 20 & 7));
}

static void shape_operand(workload *sample, const spec *op, int index, int64_t batch, int64_t rows,
                          int64_t columns, int64_t edge, uint64_t *seed) {
    const int64_t plain[] = {batch, rows, columns};
    const int64_t tiled[] = {batch, rows / max_i64(edge, 1), columns / max_i64(edge, 1), edge,
                             edge};
    bend_at_random(workload_shape(sample, op, index, edge ? 5 : 3, edge ? tiled : plain), seed);
}

static bool try_random_call(const char *kernel, uint64_t seed, bool run) {
    static const int64_t extents[] = {0,  1,  2,  7,   8,   15,  16,  17,  31,  33,  63, 64,
                                      65, 72, 97, 127, 128, 129, 191, 193, 255, 256, 257};
    static const int64_t edges[] = {0, 0, 0, 0, 0, 0, 3, 8, 64}, splits[] = {1, 1, 1, 2, 5};
    static const kiln_dtype dtypes[] = {KILN_F16, KILN_BF16, KILN_F32, KILN_F64};
    static const char *const epilogues[] = {"acc", "relu(acc + c)", "silu(acc) * c"};
    const int64_t edge = PICK(&seed, edges), unit = max_i64(edge, 1);
    const uint64_t bits = random_next(&seed);
    const bool exact = kernel[0] == 'c' || kernel[0] == 'g' || (kernel[0] == 'm' && bits >> 20 & 3);
    const kiln_dtype dtype = dtypes[(bits >> 8) % (kernel[0] == 'w' ? 3 : 4)];
    text fields = {0};
    text_format(&fields,
                "{'precision': '%s', 'inputs': [{'name': 'c'}], 'epilogue': '%s', 'tile': "
                "{'kernel': '%s', 'split_k': %d}, 'tiled': {",
                exact ? "exact" : "tf32", PICK(&seed, epilogues), kernel, (int)PICK(&seed, splits));
    int64_t own[3];
    for (int i = 0; i < 3; i++) {
        own[i] = bits >> i & 1 ? edge : 0;
        text_format(&fields, own[i] ? "%s'%s': [[%d, %d]]" : "%s'%s': null", i ? "," : "",
                    (const char *[]){"a", "b", "out"}[i], (int)edge, (int)edge);
    }
    text_add(&fields, "}}");
    kiln_op *op = load_op(context, "matmul", fields.data);

    const int64_t m = divide_up(PICK(&seed, extents), unit) * unit,
                  n = divide_up(PICK(&seed, extents), unit) * unit;
    const int64_t k = divide_up(PICK(&seed, extents), unit) * unit, batch = bits & 8 ? 2 : 1;
    workload sample;
    workload_start(&sample, op->spec, dtype);
    shape_operand(&sample, op->spec, 0, batch, m, k, own[0], &seed);
    shape_operand(&sample, op->spec, 1, bits & 16 ? batch : 1, k, n, own[1], &seed);
    shape_operand(&sample, op->spec, 2, 1, bits & 32 ? m : 1, bits & 192 ? n : 1, 0, &seed);
    shape_operand(&sample, op->spec, 3, batch, m, n, own[2], &seed);
    if (run) check_workload(op, fields.data, &sample, seed);
    const bool taken = plans_kernel(op, &sample, kernel);
    text_free(&fields);
    kiln_op_free(op);
    return taken;
}

static void random_calls_match_the_reference(void **state) {
    (void)state;
    static const char *const kernels[] = {"general", "cores", "mma", "wgmma", "few_rows"};
    check_random_calls(try_random_call, kernels, COUNT_OF(kernels), on_gpu || full ? 400 : 60, 60);
}

/* Swapped factors, overlapping subtiles, splits that a cluster adds up, and rolled epilogues. */
static bool try_random_wgmma_tile(const char *kernel, uint64_t seed, bool run) {
    static const int tiles[][2] = {{80, 64},   {96, 128}, {112, 192}, {160, 256}, {224, 128},
                                   {144, 64},  {64, 112}, {128, 96},  {256, 160}, {128, 128},
                                   {192, 192}, {64, 64},  {88, 128},  {104, 192}, {72, 256}};
    static const int rows[] = {17, 31, 80, 97, 161, 230, 300}, columns[] = {24, 64, 136, 264, 440};
    static const int clusters[] = {1, 1, 2, 2, 4, 4}, splits[] = {1, 1, 2, 2, 3, 4, 7, 8};
    static const char *const epilogues[] = {"acc", "acc + skip", "gelu(acc) * skip"};
    const int *const edges = PICK(&seed, tiles);
    const int m = PICK(&seed, rows), n = PICK(&seed, columns), split = PICK(&seed, splits);
    const int cluster = PICK(&seed, clusters), k = 64 * split + 56;
    const char *const epilogue = PICK(&seed, epilogues);
    const uint64_t bits = random_next(&seed);
    text fields = {0}, described = {0};
    text_format(&fields,
                "{'inputs': [{'name': 'skip'}], 'epilogue': '%s', 'tile': {'kernel': '%s', 'm': %d,"
                " 'n': %d, 'k': 64, 'cluster': %d, 'split_k': %d}}",
                epilogue, kernel, edges[0], edges[1], cluster, split);
    text_format(&described,
                "{'dtype': '%s', 'shapes': {'x': [%d, %d], 'weight': [%d, %d], 'skip': [%d, %d]",
                bits & 1 ? "f16" : "bf16", m, k, n, k, m, n);
    text_format(&described, bits & 6 ? ", 'bias': [%d]}}" : "}}", n);
    kiln_op *op = load_op(context, "linear", fields.data);
    kiln_workload *shapes;
    call bound;
    plan steps;
    assert_ok(kiln_workload_parse(op, json(described.data), &shapes));
    assert_ok(call_bind_workload(op->spec, &shapes->call, &bound));
    op_plan(op, &bound, &steps);
    if (split == 2) assert_int_equal(steps.step_count, 1);
    shapes->call.in_place = bits & 8;
    if (run) check_workload(op, fields.data, &shapes->call, seed);
    kiln_workload_free(shapes);
    text_free(&described);
    text_free(&fields);
    kiln_op_free(op);
    return !steps.passed_over;
}

/* x is a slice of each item of a batch, as where a model drops a class token. */
static bool try_sliced_batch(const char *kernel, uint64_t seed, bool run) {
    static const int64_t rows[] = {9, 33, 64, 77, 130}, gaps[] = {1, 2, 64}, columns[] = {72, 136};
    static const char *const forms[] = {"", "", "'batch_invariant': true, ",
                                        "'precision': 'tf32', "};
    const int64_t m = PICK(&seed, rows), n = PICK(&seed, columns), k = 328;
    const int64_t items = 2 + 200 / m, pitch = (m + PICK(&seed, gaps)) * k;
    const char *const form = PICK(&seed, forms);
    const uint64_t bits = random_next(&seed);
    text fields = {0};
    text_format(&fields, "{%s'inputs': [{'name': 'skip'}], 'epilogue': '%s'%s}", form,
                bits & 1 ? "acc + skip" : "silu(acc) * skip",
                bits & 6 ? "" : ", 'tile': {'kernel': 'pingpong'}");
    kiln_op *op = load_op(context, "linear", fields.data);
    workload sample;
    workload_start(&sample, op->spec, strstr(form, "tf32") ? KILN_F32 : KILN_BF16);
    workload_shape(&sample, op->spec, 0, 3, (int64_t[]){items, m, k})->strides[0] = pitch;
    workload_shape(&sample, op->spec, 1, 2, (int64_t[]){n, k});
    if (bits & 8) workload_shape(&sample, op->spec, 2, 1, &n);
    workload_shape(&sample, op->spec, 3, 3,
                   (int64_t[]){bits & 16 ? items : 1, bits & 32 ? m : 1, n});
    kiln_tensor *out = workload_shape(&sample, op->spec, 4, 3, (int64_t[]){items, m, n});
    if (bits & 64) out->strides[0] += n;
    const bool copies = plans_kernel(op, &sample, kernel);
    finish_random_call(op, &fields, &sample, kernel, seed, run);
    return !copies;
}

static void a_sliced_batch_is_mostly_read_in_place(void **state) {
    (void)state;
    check_random_calls(try_sliced_batch, (const char *[]){"pack"}, 1, on_gpu || full ? 60 : 12, 50);
}

static bool try_tf32_layouts(const char *kernel, uint64_t seed, bool run) {
    static const int tiles[][2] = {{64, 64},   {128, 96},  {128, 128}, {64, 192},
                                   {256, 160}, {192, 192}, {128, 256}};
    static const int64_t extents[] = {20, 36, 64, 100, 164, 268};
    const bool in_turns = kernel[0] == 'p';
    const int *const edges = tiles[random_next(&seed) % (in_turns ? 4 : COUNT_OF(tiles))];
    const uint64_t bits = random_next(&seed);
    const int64_t m = PICK(&seed, extents), n = PICK(&seed, extents), k = PICK(&seed, extents);
    text fields = {0};
    text_format(&fields,
                "{'precision': 'tf32', 'inputs': [{'name': 'c'}], 'epilogue': 'acc + c', 'tile': "
                "{'kernel': '%s', 'm': %d, 'n': %d, 'cluster': %d, 'split_k': %d}}",
                kernel, edges[0], edges[1], 1 << (bits >> 8) % 3,
                in_turns || bits & 64 ? 1 : 2 + (int)(bits >> 7 & 1));
    kiln_op *op = load_op(context, "matmul", fields.data);
    const int64_t shapes[][3] = {{2, m, k}, {1, k, n}, {1, bits & 16 ? m : 1, n}, {2, m, n}};
    workload sample;
    workload_start(&sample, op->spec, KILN_F32);
    for (int i = 0; i < 4; i++) {
        kiln_tensor *each = workload_shape(&sample, op->spec, i, 3, shapes[i]);
        if (bits >> i & 1) bend_transpose(each);
    }
    call bound;
    plan steps;
    assert_ok(call_bind_workload(op->spec, &sample, &bound));
    op_plan(op, &bound, &steps);
    int copies = 0;
    for (int s = 0; s < steps.step_count; s++)
        copies += !strcmp(steps.steps[s].kernel.strategy->name, "pack");
    /* There is one only where neither factor is K-major. */
    if (!steps.passed_over) assert_int_equal(copies, (bits & 3) == 1);
    if (run) check_workload(op, fields.data, &sample, seed);
    text_free(&fields);
    kiln_op_free(op);
    return !steps.passed_over;
}

static void tf32_reads_a_factor_that_is_not_k_major_in_place(void **state) {
    (void)state;
    static const char *const kernels[] = {"wgmma", "pingpong"};
    check_random_calls(try_tf32_layouts, kernels, COUNT_OF(kernels), on_gpu || full ? 60 : 10, 80);
}

static void random_wgmma_tiles_match_the_reference(void **state) {
    (void)state;
    check_random_calls(try_random_wgmma_tile, (const char *[]){"wgmma"}, 1,
                       on_gpu || full ? 80 : 16, 70);
}

/* ---- Large outputs whose rows start off alignment ---- */

typedef struct unaligned_case {
    const char *fields;
    int m, n, k, pitch, offset;
    int steps; /* the aligned product, the ends of its rows, and any rows after those */
} unaligned_case;

static void check_unaligned(const unaligned_case *row, bool run) {
    kiln_op *op = load_op(context, "linear", row->fields);
    kiln_workload *shapes;
    call bound;
    plan steps;
    text described = {0};
    text_format(&described,
                "{'dtype': 'bf16', 'shapes': {'x': [%d, %d], 'weight': [%d, %d], 'bias': [%d, %d],"
                " 'out': [%d, %d]}, 'strides': {'out': [%d, 1]}, 'offsets': {'out': %d}}",
                row->m, row->k, row->n, row->k, row->offset ? row->m : 1, row->n, row->m, row->n,
                row->pitch, row->offset);
    assert_ok(kiln_workload_parse(op, json(described.data), &shapes));
    assert_ok(call_bind_workload(op->spec, &shapes->call, &bound));
    op_plan(op, &bound, &steps);
    assert_int_equal(steps.step_count, row->steps);
    if (run) check_workload(op, row->fields, &shapes->call, (uint64_t)row->n);
    kiln_workload_free(shapes);
    text_free(&described);
    kiln_op_free(op);
}

static void unaligned_rows_are_peeled(void **state) {
    (void)state;
    static const unaligned_case rows[] = {
        {"{'out_dtype': 'f32'}", 2047, 7001, 8, 7001, 1, 3},
        {"{}", 2048, 12001, 8, 12001, 0, 2},
        {"{}", 2045, 16003, 72, 16003, 5, 3},
        {"{}", 2048, 12002, 8, 12002, 0, 2},
        {"{}", 1024, 30001, 264, 30001, 0, 2},
        {"{}", 2047, 16004, 8, 16004, 0, 3},
        {"{}", 2048, 12005, 8, 12005, 7, 2},
        {"{'epilogue': 'relu(acc)'}", 2048, 12007, 8, 12007, 0, 2},
        {"{'tile': {'m': 256, 'n': 128, 'cluster': 2}}", 2048, 12000, 8, 12006, 0, 2},
        {"{}", 2047, 12001, 8, 12016, 0, 2},
        {"{}", 2047, 12000, 8, 12000, 3, 2},
        {"{}", 2048, 16001, 13, 16001, 0, 4}, /* both factors are packed first */
        {"{}", 256, 1001, 8, 1001, 0, 1},     /* too small to gain */
    };
    for (size_t i = shard; i < COUNT_OF(rows); i += shards)
        check_unaligned(&rows[i], on_gpu || full || i == 0);
}

/* ---- More matrices than a grid's y or z can count ---- */

static void each_kernel_takes_a_batch_past_65535(void **state) {
    (void)state;
    static const char *const kernels[] = {"cores", "mma", "wgmma", "few_rows"};
    /* Neither side broadcasts, or the batch would become rows. */
    const char *batched = "{'dtype': 'bf16', 'shapes': {'a': [65539, 3, 8], 'b': [65539, 8, 8]},"
                          " 'strides': {'b': [64, 1, 8]}}";
    for (size_t i = shard; i < COUNT_OF(kernels); i += shards) {
        text fields = {0};
        text_format(&fields, "{'tile': {'kernel': '%s'}}", kernels[i]);
        kiln_op *op = load_op(context, "matmul", fields.data);
        kiln_workload *shapes;
        assert_ok(kiln_workload_parse(op, json(batched), &shapes));
        assert_true(plans_kernel(op, &shapes->call, kernels[i]));
        if (on_gpu) check_workload(op, fields.data, &shapes->call, i);
        kiln_workload_free(shapes);
        kiln_op_free(op);
        text_free(&fields);
    }
    if (!on_gpu) skip(); /* only planned: the emulator would take many minutes */
}

/* ---- The search space ---- */

static const char *on_any_kernel(const tile *wanted) {
    return wanted->values[AT_K] >= 512 ? "{'x': [19, 2120], 'weight': [72, 2120]}"
                                       : "{'x': [270, 328], 'weight': [264, 328]}";
}

static const char *on_tensor_cores(const tile *wanted) {
    return wanted->kernel == KERNEL_CORES ? NULL : on_any_kernel(wanted);
}

/* The planner prices the epilogue on this tile before it finds that the tile suits no kernel. */
static void a_tile_too_small_for_a_warpgroup_is_passed_over(void **state) {
    (void)state;
    kiln_op *op =
        load_op(context, "linear", "{'epilogue': 'gelu(acc)', 'tile': {'m': 16, 'n': 32}}");
    const char *call = "{'dtype': 'bf16', 'shapes': {'x': [512, 512], 'weight': [512, 512]}}";
    kiln_workload *shapes;
    assert_ok(kiln_workload_parse(op, json(call), &shapes));
    assert_true(plans_kernel(op, &shapes->call, "wgmma"));
    kiln_workload_free(shapes);
    kiln_op_free(op);
}

static void each_tile_is_right_or_refused(void **state) {
    (void)state;
    check_search_space(&(tile_sweep){"linear", "", "bf16", on_any_kernel, 100, true});
}

static void each_tile_is_right_or_refused_in_f32(void **state) {
    (void)state;
    check_search_space(&(tile_sweep){"linear", "", "f32", on_any_kernel, 120, false});
}

static void each_tile_is_right_or_refused_in_f64(void **state) {
    (void)state;
    check_search_space(&(tile_sweep){"linear", "", "f64", on_any_kernel, 100, false});
}

static void each_tile_is_right_or_refused_in_tf32(void **state) {
    (void)state;
    check_search_space(
        &(tile_sweep){"linear", "'precision': 'tf32', ", "f32", on_tensor_cores, 400, false});
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(counting_buffers_give_exact_products),
        cmocka_unit_test(random_calls_match_the_reference),
        cmocka_unit_test(random_wgmma_tiles_match_the_reference),
        cmocka_unit_test(tf32_reads_a_factor_that_is_not_k_major_in_place),
        cmocka_unit_test(a_sliced_batch_is_mostly_read_in_place),
        cmocka_unit_test(unaligned_rows_are_peeled),
        cmocka_unit_test(each_kernel_takes_a_batch_past_65535),
        cmocka_unit_test(a_tile_too_small_for_a_warpgroup_is_passed_over),
        cmocka_unit_test(each_tile_is_right_or_refused),
        cmocka_unit_test(each_tile_is_right_or_refused_in_f32),
        cmocka_unit_test(each_tile_is_right_or_refused_in_f64),
        cmocka_unit_test(each_tile_is_right_or_refused_in_tf32),
    };
    return run_sweeps(argc, argv, tests, COUNT_OF(tests));
}
