/* Calls that other GPU libraries have got wrong, on the kernels themselves:
 * test_pitfalls emulator|gpu. */
#include "emulator.h"
#include "harness.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static kiln_context *context;
static const char *const tiles[] = {NULL, "{'tile': {'kernel': 'general'}}"};

typedef struct row {
    const char *spec, *call;
} row;

static void verify_rows(const row *rows, size_t count, size_t tile_count) {
    for (size_t i = 0; i < count * tile_count; i++) {
        kiln_op *op = load_op(context, rows[i / tile_count].spec, tiles[i % tile_count]);
        kiln_workload *shapes;
        kiln_verify_result result = {.size = sizeof result};
        assert_ok(kiln_workload_parse(op, json(rows[i / tile_count].call), &shapes));
        assert_ok(kiln_verify(
            op, &(kiln_verify_options){.size = sizeof(kiln_verify_options), .workload = shapes},
            &result));
        assert_true(result.elements > 0);
        kiln_workload_free(shapes);
        kiln_op_free(op);
    }
}

/* The emulator takes long over a block for each of so many products. */
static void a_batch_past_the_limit_of_a_grids_y_and_z_is_right(void **state) {
    static const row rows[] = {
        {"add", "{'shapes': {'a': [65537, 2, 3], 'b': [65537, 1, 3]}}"},
        {"embedding", "{'shapes': {'ids': [65537], 'table': [70000, 3]}}"},
        {"sum", "{'shapes': {'x': [65537, 3]}}"},
        {"softmax", "{'shapes': {'x': [65537, 3]}}"},
        {"rms_norm", "{'shapes': {'x': [65537, 3], 'weight': [3]}}"},
        {"matmul", "{'dtype': 'bf16', 'shapes': {'a': [65537, 2, 8], 'b': [65537, 8, 8]}}"},
        {"attention", "{'dtype': 'bf16', 'shapes': {'q': [65537, 1, 1, 8], 'k': [65537, 1, 2, 8], "
                      "'v': [65537, 1, 2, 8]}}"},
    };
    const bool everything = *state || getenv("KILN_TEST_FULL");
    verify_rows(rows, COUNT_OF(rows) - (everything ? 0 : 2), everything ? 2 : 1);
}

#define OFF_BY_ONE(shapes, offsets)                                                                \
    "{'dtype': 'bf16', 'shapes': {" shapes "}, 'offsets': {" offsets "}}"

static void a_bf16_view_that_starts_at_element_1_is_right(void **state) {
    (void)state;
    static const row rows[] = {
        {"add", OFF_BY_ONE("'a': [4096], 'b': [4096], 'out': [4096]", "'a': 1, 'out': 1")},
        {"embedding", OFF_BY_ONE("'ids': [9], 'table': [20, 64]", "'table': 1")},
        {"sum", OFF_BY_ONE("'x': [4, 1024]", "'x': 1")},
        {"softmax", OFF_BY_ONE("'x': [4, 1024]", "'x': 1")},
        {"rms_norm", OFF_BY_ONE("'x': [4, 1024], 'weight': [1024]", "'x': 1")},
        {"matmul", OFF_BY_ONE("'a': [64, 64], 'b': [64, 64]", "'a': 1, 'b': 1")},
        {"attention", OFF_BY_ONE("'q': [1, 1, 64, 64], 'k': [1, 1, 64, 64], 'v': [1, 1, 64, 64]",
                                 "'q': 1, 'k': 1, 'v': 1")},
    };
    verify_rows(rows, COUNT_OF(rows), 1);
}

static void edge_values_give_what_they_should(void **state) {
    (void)state;
    static const struct {
        const char *spec;
        float a, b, wanted;
    } cases[] = {{"modulo", 1, INFINITY, 1}, {"hypot", 1e25F, 0, 1e25F}};
    float *memory;
    assert_ok(kiln_alloc(context, sizeof(float[3]), (void **)&memory));
    for (size_t i = 0; i < COUNT_OF(cases) * COUNT_OF(tiles); i++) {
        float values[] = {cases[i / 2].a, cases[i / 2].b, 0};
        kiln_tensor views[3];
        for (int v = 0; v < 3; v++)
            assert_ok(kiln_tensor_init(&views[v], memory + v, KILN_F32, 0, NULL));
        const kiln_arg args[] = {KILN_TENSOR("a", &views[0]), KILN_TENSOR("b", &views[1]),
                                 KILN_TENSOR("out", &views[2])};
        kiln_op *op = load_op(context, cases[i / 2].spec, tiles[i % 2]);
        assert_ok(kiln_copy(context, memory, values, sizeof values, NULL));
        assert_ok(kiln_launch(op, args, COUNT_OF(args), NULL));
        assert_ok(kiln_copy(context, values, memory, sizeof values, NULL));
        assert_ok(kiln_synchronize(context, NULL));
        assert_true(values[2] == cases[i / 2].wanted);
        kiln_op_free(op);
    }
    kiln_free(context, memory);
}

int main(int argc, char **argv) {
    const bool on_gpu = argc > 1 && strcmp(argv[1], "gpu") == 0;
    if (on_gpu)
        context = open_gpu_or_skip();
    else
        assert_ok(emulator_open(90, NULL, &context));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(a_batch_past_the_limit_of_a_grids_y_and_z_is_right,
                                  on_gpu ? context : NULL),
        cmocka_unit_test(a_bf16_view_that_starts_at_element_1_is_right),
        cmocka_unit_test(edge_values_give_what_they_should),
    };
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    kiln_close(context);
    return failures;
}
