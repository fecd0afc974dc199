/* Reduce, softmax and rowwise beyond the table of cases. */
#include "sweep.h"

#include <math.h>

/* ---- Long rows ---- */

static bool works_on_rows(const spec *op) {
    const char *name = op->form->name;
    return strcmp(name, "reduce") == 0 || strcmp(name, "softmax") == 0 ||
           strcmp(name, "rowwise") == 0;
}

static void check_rows(kiln_op *op, kiln_dtype dtype, int64_t count, int64_t length) {
    workload sample;
    workload_start(&sample, op->spec, dtype);
    for (int i = 0; i < op->spec->input_count; i++) {
        const operand *input = &op->spec->operands[i];
        const int rank = input->arithmetic ? 1 : 2; /* a step's state has one value a row */
        if (!input->optional)
            workload_shape(&sample, op->spec, i, rank, (int64_t[]){count, length});
    }
    assert_ok(family_catalog.complete_workload(op->spec, &sample));
    assert_false(plans_kernel(op, &sample, "general"));
    check_workload(op, op->spec->name, &sample, (uint64_t)length);
}

/* In the `usual` dtype, and with KILN_TEST_FULL in each. */
static void check_every_builtin(kiln_dtype usual, int64_t count, int64_t length) {
    uint64_t met = 0;
    for (size_t i = 0; kiln_builtin_name(i); i++) {
        kiln_op *op = load_op(context, kiln_builtin_name(i), NULL);
        uint32_t dtypes = op->spec->dtypes;
        if (!full && dtypes & KILN_DTYPE_BIT(usual)) dtypes = KILN_DTYPE_BIT(usual);
        if (works_on_rows(op->spec) && met++ % shards == shard)
            for (; dtypes; dtypes &= dtypes - 1) check_rows(op, dtype_first(dtypes), count, length);
        kiln_op_free(op);
    }
    assert_true(met >= 18);
}

static void every_builtin_takes_rows_of_131072(void **state) {
    (void)state;
    check_every_builtin(KILN_BF16, 2, 131072);
}

static void every_builtin_takes_rows_of_over_a_million(void **state) {
    (void)state;
    if (!on_gpu && !full) skip();
    check_every_builtin(KILN_F32, 2, 1048583);
}

/* ---- Kernels against each other ---- */

/* Contiguous, on the device, with `byte` throughout. */
static kiln_tensor filled(kiln_dtype dtype, int rank, const int64_t *shape, uint8_t byte) {
    kiln_tensor tensor;
    assert_ok(kiln_tensor_init(&tensor, NULL, dtype, rank, shape));
    assert_ok(kiln_alloc(context, kiln_tensor_bytes(&tensor), &tensor.data));
    assert_ok(kiln_fill(context, tensor.data, byte, kiln_tensor_bytes(&tensor), NULL));
    return tensor;
}

static void copy_now(void *to, const void *from, size_t bytes) {
    assert_ok(kiln_copy(context, to, from, bytes, NULL));
    assert_ok(kiln_synchronize(context, NULL));
}

static kiln_tensor uploaded(const float *values, int rank, const int64_t *shape) {
    const kiln_tensor tensor = filled(KILN_F32, rank, shape, 0);
    copy_now(tensor.data, values, kiln_tensor_bytes(&tensor));
    return tensor;
}

/* Frees the tensor. */
static void collect(void *values, const kiln_tensor *tensor) {
    copy_now(values, tensor->data, kiln_tensor_bytes(tensor));
    kiln_free(context, tensor->data);
}

/* From -8 to 8 with every bit in use, so that a sum in another order has other bits. */
static void draw_values(float *values, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++)
        values[i] = (float)((double)(random_next(&seed) >> 11) * 0x1p-49 - 8);
}

static void check_modes(const char *name, kiln_dtype out_dtype, int64_t length) {
    enum { ROWS = 7, LONGEST = 50257 };
    static const char *const modes[] = {"{'bound_checks': 'branch'}", "{'bound_checks': 'mask'}",
                                        "{'bound_checks': 'none'}", "{'bound_checks': 'auto'}"};
    static float values[ROWS * LONGEST];
    draw_values(values, COUNT_OF(values), (uint64_t)length);
    const kiln_tensor x = uploaded(values, 2, (int64_t[]){ROWS, length});
    int64_t bits[COUNT_OF(modes)][ROWS] = {{0}};
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        kiln_op *op = load_op(context, name, modes[i]);
        /* Outputs that were never written differ. */
        const kiln_tensor out = filled(out_dtype, 1, x.shape, (uint8_t)i);
        const kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("out", &out)};
        assert_ok(kiln_launch(op, args, COUNT_OF(args), NULL));
        collect(bits[i], &out);
        kiln_op_free(op);
        if (memcmp(bits[i], bits[0], sizeof *bits) != 0)
            fail_msg("%s of %d: %s differs from %s", name, (int)length, modes[i], modes[0]);
    }
    kiln_free(context, x.data);
}

static void bound_checks_leave_the_bits(void **state) {
    (void)state;
    static const int64_t lengths[] = {33, 5000, 8192, 50257};
    for (size_t i = shard; i < COUNT_OF(lengths); i += shards) {
        check_modes("sum", KILN_F32, lengths[i]);
        if (on_gpu || full) check_modes("argmax", KILN_I64, lengths[i]);
    }
}

enum { QUERIES = 40, KEYS = 3000 };

/* What the caller of softmax_step keeps from one step to the next. */
typedef struct chain {
    float max[QUERIES], sum[QUERIES];
    double weights[QUERIES][KEYS];
} chain;

static void take_step(kiln_op *op, const kiln_tensor *x, int start, int count, chain *kept) {
    static float chunk[QUERIES * KEYS];
    float factors[QUERIES];
    kiln_tensor part;
    assert_ok(kiln_tensor_slice(x, 1, start, count, 1, &part));
    const kiln_tensor old_max = uploaded(kept->max, 1, x->shape);
    const kiln_tensor old_sum = uploaded(kept->sum, 1, x->shape);
    const kiln_tensor out = filled(KILN_F32, 2, part.shape, 0xff);
    const kiln_tensor max = filled(KILN_F32, 1, x->shape, 0xff);
    const kiln_tensor sum = filled(KILN_F32, 1, x->shape, 0xff);
    const kiln_tensor correction = filled(KILN_F32, 1, x->shape, 0xff);
    const kiln_arg args[] = {KILN_TENSOR("x", &part),
                             KILN_TENSOR("running_max", &old_max),
                             KILN_TENSOR("running_sum", &old_sum),
                             KILN_TENSOR("out", &out),
                             KILN_TENSOR("max", &max),
                             KILN_TENSOR("sum", &sum),
                             KILN_TENSOR("correction", &correction),
                             KILN_SCALAR("diagonal", KEYS - QUERIES - start)};
    assert_ok(kiln_launch(op, args, COUNT_OF(args), NULL));
    collect(chunk, &out);
    collect(kept->max, &max);
    collect(kept->sum, &sum);
    collect(factors, &correction);
    kiln_free(context, old_max.data);
    kiln_free(context, old_sum.data);
    for (int i = 0; i < QUERIES; i++) {
        for (int j = 0; j < start; j++) kept->weights[i][j] *= factors[i];
        for (int j = 0; j < count; j++) kept->weights[i][start + j] = chunk[i * count + j];
    }
}

static void chained_steps_equal_one_softmax(void **state) {
    (void)state;
    static const int ends[] = {0, 1, 1, 1025, 2980, KEYS};
    static float values[QUERIES * KEYS];
    static chain kept;
    draw_values(values, COUNT_OF(values), 1);
    for (int j = 0; j < 1100; j++) values[3 * KEYS + j] = -INFINITY; /* hidden for three steps */
    for (int i = 0; i < QUERIES; i++) kept.max[i] = -INFINITY;
    const kiln_tensor x = uploaded(values, 2, (int64_t[]){QUERIES, KEYS});
    kiln_op *stepwise = load_op(context, "softmax_step", NULL);
    for (size_t i = 1; i < COUNT_OF(ends); i++)
        take_step(stepwise, &x, ends[i - 1], ends[i] - ends[i - 1], &kept);

    kiln_op *whole = load_op(context, "softmax", "{'causal': true}");
    const kiln_tensor out = filled(KILN_F32, 2, x.shape, 0xff);
    const kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("out", &out)};
    assert_ok(kiln_launch(whole, args, COUNT_OF(args), NULL));
    collect(values, &out);
    for (int i = 0; i < QUERIES; i++) {
        for (int j = 0; j < KEYS; j++) {
            const double chained = kept.weights[i][j] / kept.sum[i], once = values[i * KEYS + j];
            if (!(fabs(chained - once) <= 1e-5 * once))
                fail_msg("[%d, %d] is %.9g in steps, and %.9g at once", i, j, chained, once);
        }
    }
    kiln_free(context, x.data);
    kiln_op_free(whole);
    kiln_op_free(stepwise);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_builtin_takes_rows_of_131072),
        cmocka_unit_test(every_builtin_takes_rows_of_over_a_million),
        cmocka_unit_test(bound_checks_leave_the_bits),
        cmocka_unit_test(chained_steps_equal_one_softmax),
    };
    return run_sweeps(argc, argv, tests, COUNT_OF(tests));
}
