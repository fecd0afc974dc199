#include "sweep.h"

#include "emulator.h"
#include "tune/verify.h"

kiln_context *context;
bool on_gpu;
uint64_t shard, shards = 1;

void check_workload(kiln_op *op, const char *fields, const workload *shapes, uint64_t seed) {
    verifier run = {.op = op, .seed = seed, .guard_bytes = getenv("KILN_TEST_UNGUARDED") ? 0 : 256};
    if (verify_workload(&run, shapes) != KILN_OK) fail_msg("%s: %s", fields, kiln_last_error());
}

typedef struct census {
    const char *name;
    uint64_t every;
    int refused, passed_over, suited, run;
} census;

static void try_tile(const char *fields, const char *shapes_json, census *count) {
    kiln_op *op = NULL;
    const kiln_status status = kiln_op_load(context, count->name, fields, &op);
    if (status != KILN_OK) {
        assert_refused(status, KILN_ERROR_SPEC, "impossible tile: ");
        count->refused++;
        return;
    }
    kiln_workload *shapes;
    call bound;
    plan steps;
    assert_ok(kiln_workload_parse(op, json(shapes_json), &shapes));
    assert_ok(call_bind_workload(op->spec, &shapes->call, &bound));
    op_plan(op, &bound, &steps);
    assert_true((steps.origin == ORIGIN_PINNED) == (steps.passed_over == NULL));
    count->passed_over += steps.passed_over != NULL;
    if (!steps.passed_over) {
        const uint64_t lot = hash_bytes(fields, strlen(fields));
        count->suited++;
        if (lot % count->every == 0 && count->run++ % shards == shard)
            check_workload(op, fields, &shapes->call, lot);
    }
    kiln_workload_free(shapes);
    kiln_op_free(op);
}

void check_search_space(const char *name, const char *(*call_for)(const tile *), uint64_t every) {
    kiln_op *op = load_op(context, name, NULL);
    const tile_form *form = op->spec->form->tile;
    const tile_space *space = &form->search;
    int64_t extents[1 + MAX_TILE_PARAMETERS], at[1 + MAX_TILE_PARAMETERS] = {0};
    int keys = 0;
    for (; keys < (int)COUNT_OF(extents) && space->counts[keys]; keys++)
        extents[keys] = space->counts[keys];
    census count = {.name = name, .every = getenv("KILN_TEST_FULL") ? 1 : every};
    do {
        tile wanted = {.kernel = space->values[0][at[0]]};
        for (int key = 1; key < keys; key++) wanted.values[key - 1] = space->values[key][at[key]];
        text fields = {0};
        text_add(&fields, "{\"tile\": ");
        tile_print(&fields, form, &wanted);
        text_add(&fields, "}");
        try_tile(fields.data, call_for(&wanted), &count);
        text_free(&fields);
    } while (index_next(keys, extents, at));
    print_message("%d refused, %d passed over, %d suit, %d run\n", count.refused, count.passed_over,
                  count.suited, count.run);
    assert_true(count.refused > 0 && count.passed_over > 0 && count.run > 0);
    kiln_op_free(op);
}

int run_sweeps(int argc, char **argv, const struct CMUnitTest *tests, size_t count) {
    on_gpu = argc > 1 && strcmp(argv[1], "gpu") == 0;
    if (argc > 3) {
        shard = strtoull(argv[2], NULL, 10);
        shards = strtoull(argv[3], NULL, 10);
    }
    if (on_gpu)
        context = open_gpu_or_skip();
    else
        assert_ok(emulator_open(90, NULL, &context));
    if (argc > 4 && argv[4][0]) cmocka_set_test_filter(argv[4]);
    const int failures = _cmocka_run_group_tests("sweeps", tests, count, NULL, NULL);
    kiln_close(context);
    return failures != 0;
}
