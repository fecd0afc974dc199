#include "sweep.h"

#include "emulator.h"
#include "verify/verify.h"

kiln_context *context;
bool on_gpu, full;
uint64_t shard, shards = 1;

void check_workload(kiln_op *op, const char *fields, const workload *shapes, uint64_t seed) {
    verifier run = {.op = op, .seed = seed, .guard_bytes = getenv("KILN_TEST_UNGUARDED") ? 0 : 256};
    if (verify_workload(&run, shapes) != KILN_OK) fail_msg("%s: %s", fields, kiln_last_error());
}

bool plans_kernel(kiln_op *op, const workload *shapes, const char *kernel) {
    call bound;
    plan steps;
    assert_ok(call_bind_workload(op->spec, shapes, &bound));
    op_plan(op, &bound, &steps);
    for (int s = 0; s < steps.step_count; s++)
        if (strcmp(steps.steps[s].kernel.strategy->name, kernel) == 0) return true;
    return false;
}

bool finish_random_call(kiln_op *op, text *fields, workload *call, const char *kernel,
                        uint64_t seed, bool run) {
    assert_ok(call_complete_workload(op->spec, call));
    const bool taken = plans_kernel(op, call, kernel);
    if (run) check_workload(op, fields->data, call, seed);
    text_free(fields);
    kiln_op_free(op);
    return taken;
}

void check_random_calls(random_call *make_call, const char *const *kernels, size_t kernel_count,
                        uint64_t count, uint64_t least_percent) {
    for (size_t i = 0; i < kernel_count; i++) {
        uint64_t dealt = 0, taken = 0;
        for (uint64_t seed = i; seed < count; seed += kernel_count, dealt++)
            taken += make_call(kernels[i], seed, seed % shards == shard);
        print_message("%s takes %d of %d calls\n", kernels[i], (int)taken, (int)dealt);
        assert_true(taken > 0 && 100 * taken >= least_percent * dealt);
    }
}

typedef struct census {
    const tile_sweep *sweep;
    int refused, passed_over, suited, run;
} census;

/* The overrides that pin a tile. Free them. */
static text pinning(const tile_sweep *sweep, const tile_form *form, const tile *wanted) {
    text fields = {0};
    text_format(&fields, "{%s\"tile\": ", json(sweep->fields));
    tile_print(&fields, form, wanted);
    text_add(&fields, "}");
    return fields;
}

static void try_call(const char *fields, const char *shapes_json, census *count) {
    const tile_sweep *sweep = count->sweep;
    kiln_op *op = load_op(context, sweep->spec, fields);
    kiln_workload *shapes;
    call bound;
    plan steps;
    text described = {0};
    text_format(&described, "{'dtype': '%s', 'shapes': %s}", sweep->dtype, shapes_json);
    assert_ok(kiln_workload_parse(op, json(described.data), &shapes));
    assert_ok(call_bind_workload(op->spec, &shapes->call, &bound));
    op_plan(op, &bound, &steps);
    assert_true((steps.origin == ORIGIN_PINNED) == (steps.passed_over == NULL));
    count->passed_over += steps.passed_over != NULL;
    if (!steps.passed_over) {
        const uint64_t lot = hash_bytes(fields, strlen(fields));
        count->suited++;
        if ((full || lot % sweep->every == 0) && count->run++ % shards == shard)
            check_workload(op, fields, &shapes->call, lot);
    }
    text_free(&described);
    kiln_workload_free(shapes);
    kiln_op_free(op);
}

static void try_tile(const tile_form *form, const tile *wanted, census *count) {
    const tile_sweep *sweep = count->sweep;
    const bool possible = form->check(wanted) == KILN_OK;
    const char *shapes_json = sweep->shapes_for(wanted);
    count->refused += !possible;
    if (possible ? !shapes_json : !sweep->loads_impossible) return;
    text fields = pinning(sweep, form, wanted);
    kiln_op *op = NULL;
    if (possible)
        try_call(fields.data, shapes_json, count);
    else
        assert_refused(kiln_op_load(context, sweep->spec, fields.data, &op), KILN_ERROR_SPEC,
                       "impossible tile: ");
    text_free(&fields);
}

void check_search_space(const tile_sweep *sweep) {
    kiln_op *op = load_op(context, sweep->spec, NULL);
    const tile_form *form = op->spec->form->tile;
    const tile_space *space = &form->search;
    int64_t extents[1 + MAX_TILE_PARAMETERS], at[1 + MAX_TILE_PARAMETERS] = {0};
    int keys = 0;
    for (; keys < (int)COUNT_OF(extents) && space->counts[keys]; keys++)
        extents[keys] = space->counts[keys];
    census count = {.sweep = sweep};
    do {
        tile wanted = {.kernel = space->values[0][at[0]]};
        for (int key = 1; key < keys; key++) wanted.values[key - 1] = space->values[key][at[key]];
        try_tile(form, &wanted, &count);
    } while (index_next(keys, extents, at));
    print_message("%d refused, %d passed over, %d suit, %d run\n", count.refused, count.passed_over,
                  count.suited, count.run);
    assert_true(count.refused > 0 && count.passed_over > 0 && count.run > 0);
    kiln_op_free(op);
}

int run_sweeps(int argc, char **argv, const struct CMUnitTest *tests, size_t count) {
    on_gpu = argc > 1 && strcmp(argv[1], "gpu") == 0;
    full = getenv("KILN_TEST_FULL") != NULL;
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
