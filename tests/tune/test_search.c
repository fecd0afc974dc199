/* Which candidates a search tries, and which of them wins. */
#include "emulator.h"
#include "family/family.h"
#include "rig.h"
#include "runtime/op.h"
#include "tune/space.h"

#include <math.h>
#include <stdio.h>

#define assert_winner(words) assert_contains(rig.result.winner_tile, json(words))
#define assert_near(got, wanted) assert_true(fabs((got) / (wanted)-1) < 0.005)

static void the_fastest_wins(void **state) {
    (void)state;
    scripted.script = "'size': 512=8;'size': 256=8.5;'size': 2048=30;";
    assert_ok(tune("add", FOUR_SIZES, SMALL_ADD));
    assert_winner("'size': 512");
    assert_contains(rig.result.default_tile, json("'size': 1024"));
    assert_string_equal(rig.result.default_origin, "planner");
    assert_near(rig.result.default_microseconds, 10);
    assert_near(rig.result.winner_microseconds, 8);
    assert_true(rig.result.finished && rig.result.tried == 4 && rig.result.candidates == 4);
    assert_int_equal(told_of("'size': 256")->state, KILN_CANDIDATE_FINALIST);
    assert_int_equal(told_of("'size': 2048")->state, KILN_CANDIDATE_SLOW);
}

static void a_hopeless_candidate_gets_two_launches(void **state) {
    (void)state;
    scripted.script = "'size': 512=5000;";
    assert_ok(tune("add", "{'tune': {'size': [1024]}}", SMALL_ADD));
    const int alone = scripted.launches;
    assert_ok(tune("add", "{'tune': {'size': [512]}}", SMALL_ADD));
    assert_int_equal(scripted.launches, 2 * alone + 2);
}

static void a_win_within_the_noise_replaces_nothing(void **state) {
    (void)state;
    scripted.script = "'size': 512=9.95;";
    assert_ok(tune("add", FOUR_SIZES, SMALL_ADD));
    assert_string_equal(rig.result.winner_tile, rig.result.default_tile);
    assert_near(told_of("'size': 512")->microseconds, 9.95);
    scripted.script = "'size': 512=~98.5;'size': 1024=~100;";
    assert_ok(tune("add", "{'tune': {'size': [512]}}", SMALL_ADD));
    assert_string_equal(rig.result.winner_tile, rig.result.default_tile);
    assert_true(told_of("'size': 512")->microseconds < 0.99 * rig.result.default_microseconds);
    assert_true(rig.result.noise > 0.02);
    scripted.script = "'size': 512=9.85;";
    assert_ok(tune("add", FOUR_SIZES, SMALL_ADD));
    assert_winner("'size': 512");
}

static void a_clock_that_slows_does_not_favour_the_first(void **state) {
    (void)state;
    scripted.script = "'size': 2048=9.6;";
    scripted.drift = 5e-5;
    assert_ok(tune("add", FOUR_SIZES, SMALL_ADD));
    assert_winner("'size': 2048");
    assert_true(rig.result.default_microseconds > 12);
}

static void a_fast_candidate_with_a_problem_loses(void **state) {
    (void)state;
    static const struct {
        const char *script;
        kiln_candidate_state state;
        const char *problem;
    } cases[] = {
        {"'size': 256=wrong;'size': 512=9;", KILN_CANDIDATE_WRONG, "and the reference gives"},
        {"'size': 256=flaky;'size': 512=9;", KILN_CANDIDATE_WRONG, "and the reference gives"},
        {"'size': 256=stray;'size': 512=9;", KILN_CANDIDATE_WRONG, "a byte outside \"out\""},
        {"'size': 256=idle;'size': 512=9;", KILN_CANDIDATE_WRONG, "out[0] is"},
        {"'size': 256=refused;'size': 512=9;", KILN_CANDIDATE_FAILED, "too many resources"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scripted.script = cases[i].script;
        assert_ok(tune("add", "{'tune': {'size': [512, 256]}}", SMALL_ADD));
        assert_winner("'size': 512");
        assert_int_equal(told_of("'size': 256")->state, cases[i].state);
        assert_contains(told_of("'size': 256")->problem, cases[i].problem);
    }
}

/* With one compiler the order is fixed, and the flaky tile sets the pace for its rival. */
static void a_rival_of_a_finalist_that_fails_gets_another_heat(void **state) {
    (void)state;
    scripted.script = "'size': 256=flaky;'size': 512=9;";
    rig.options.jobs = 1;
    assert_ok(tune("add", "{'tune': {'size': [256, 512]}}", SMALL_ADD));
    assert_int_equal(told_of("'size': 256")->state, KILN_CANDIDATE_WRONG);
    assert_winner("'size': 512");
}

static void a_candidate_that_does_not_compile_is_reported(void **state) {
    (void)state;
    scripted.script = "'threads': 64=1;'threads': 128=5;";
    scripted.uncompilable = "THREADS = 64;";
    assert_ok(tune("add", "{'tune': {'threads': [64, 128]}}", SMALL_ADD));
    assert_winner("'threads': 128");
    assert_int_equal(told_of("'threads': 64")->state, KILN_CANDIDATE_FAILED);
    assert_contains(told_of("'threads': 64")->problem, "the script forbids");
}

static void a_compile_that_hangs_is_given_up(void **state) {
    (void)state;
    scripted.script = "'threads': 32=1;'threads': 128=5;";
    scripted.endless = "THREADS = 32;";
    rig.options.compile_seconds = 1;
    rig.options.jobs = 1;
    assert_ok(tune("add", "{'tune': {'threads': [32, 128]}}", SMALL_ADD));
    assert_winner("'threads': 128");
    assert_int_equal(told_of("'threads': 32")->state, KILN_CANDIDATE_FAILED);
    assert_contains(told_of("'threads': 32")->problem, "given up after 1 s");
}

static void a_wrong_default_is_replaced_by_a_slower_tile(void **state) {
    (void)state;
    scripted.script = "'size': 1024=wrong;'size': 512=7;";
    assert_ok(tune("add", FOUR_SIZES, SMALL_ADD));
    assert_winner("'size': 512");
    assert_true(rig.result.default_microseconds == 0);
    scripted.script = "size=wrong;";
    assert_refused(tune("add", FOUR_SIZES, SMALL_ADD), KILN_ERROR_MISMATCH, "none of the 4");
}

/* Each call is so large that the reference works out only a sample of it. */
static void the_sample_catches_wrong_results_in_every_family(void **state) {
    (void)state;
    static const struct {
        const char *op, *fields, *call, *script;
    } cases[] = {
        {"add", "{'tune': {'threads': [32]}}", "{'shapes': {'a': [500, 401], 'b': [401]}}",
         "'threads': 32=wrong;"},
        {"embedding", "{'tune': {'threads': [32]}}",
         "{'shapes': {'ids': [700], 'table': [90, 256]}}", "'threads': 32=wrong;"},
        {"scatter_rows", "{'tune': {'threads': [32]}}",
         "{'shapes': {'ids': [9], 'x': [9, 64], 'table': [20, 64]}}", "'threads': 32=idle;"},
        {"max", "{'tune': {'threads': [32]}}", "{'shapes': {'x': [300, 2000]}}",
         "'threads': 32=wrong;"},
        {"matmul", "{'tune': {'m': [128]}}", "{'shapes': {'a': [3, 90, 8], 'b': [3, 8, 300]}}",
         "'m': 128=wrong;"},
        {"attention", "{'tune': {'splits': [3]}}",
         "{'dtype': 'f16', 'shapes': {'q': [1, 4, 80, 8], 'k': [1, 2, 1000, 8], 'v': [1, 2, 1000, "
         "8]}}",
         "'splits': 3=wrong;"},
        {"linear", "{'tune': {'m': [128]}}", "{'shapes': {'x': [400, 4], 'weight': [400, 4]}}",
         "'m': 128=lazy;"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scripted.script = cases[i].script;
        assert_ok(tune(cases[i].op, cases[i].fields, cases[i].call));
        assert_int_equal(rig.count, 2);
        assert_int_equal(rig.told[0].state, KILN_CANDIDATE_FINALIST);
        assert_int_equal(rig.told[1].state, KILN_CANDIDATE_WRONG);
    }
    assert_contains(rig.told[1].problem, "was not written");
}

static void real_kernels_pass_and_a_broken_one_does_not(void **state) {
    (void)state;
    static const char fields[] = "{'tune': {'threads': [32, 64]}, 'tile': {'unroll': 1}}";
    static const char call[] = "{'dtype': 'bf16', 'shapes': {'x': [2, 40]}}";
    kiln_close(rig.context);
    assert_ok(emulator_open(90, NULL, &rig.context));
    rig.options.budget_seconds = 1e-3;
    assert_ok(tune("softmax", fields, call));
    assert_int_equal(rig.told[0].state, KILN_CANDIDATE_FINALIST);
    kiln_close(rig.context);
    assert_ok(emulator_open(90, NULL, &rig.context));
    emulator_mutate("constexpr int MODE = 0;", "constexpr int MODE = 1;");
    const kiln_status status = tune("softmax", fields, call);
    emulator_mutate(NULL, NULL);
    assert_refused(status, KILN_ERROR_MISMATCH, "and the reference gives");
}

static void tuning_an_op_in_place_leaves_the_callers_data(void **state) {
    (void)state;
    float table[4][8] = {{1, 2, 3}, {4}, {5}, {6}}, before[4][8], row[8] = {9};
    int64_t id = 2;
    kiln_tensor tensors[3];
    assert_ok(kiln_tensor_init(&tensors[0], &id, KILN_I64, 1, (int64_t[]){1}));
    assert_ok(kiln_tensor_init(&tensors[1], row, KILN_F32, 2, (int64_t[]){1, 8}));
    assert_ok(kiln_tensor_init(&tensors[2], table, KILN_F32, 2, (int64_t[]){4, 8}));
    const kiln_arg args[] = {KILN_TENSOR("ids", &tensors[0]), KILN_TENSOR("x", &tensors[1]),
                             KILN_TENSOR("table", &tensors[2])};
    kiln_op *op = load_op(rig.context, "scatter_rows", "{'tune': {'threads': [32, 64]}}");
    kiln_workload *shapes;
    assert_ok(kiln_workload_parse(
        op, json("{'shapes': {'ids': [1], 'x': [1, 8], 'table': [4, 8]}}"), &shapes));
    assert_ok(kiln_launch(op, args, 3, NULL));
    assert_int_equal(scripted.launches, 1); /* launching never tunes */
    assert_true(table[2][0] == 9);
    table[2][0] = 7;
    memcpy(before, table, sizeof table);
    assert_ok(kiln_tune(op, shapes, NULL, NULL));
    assert_memory_equal(table, before, sizeof table);
    assert_ok(kiln_poll(rig.context));
    kiln_workload_free(shapes);
    kiln_op_free(op);
}

static void pinned_values_are_held_and_equal_plans_are_timed_once(void **state) {
    (void)state;
    assert_ok(tune("add", "{'tile': {'threads': 128}}", SMALL_ADD));
    assert_string_equal(rig.result.default_origin, "pinned");
    assert_int_equal(rig.count, 6); /* sizes from 256 to 8192: more would pass a thread's limit */
    for (size_t i = 0; i < rig.count; i++)
        assert_contains(rig.told[i].tile, json("'threads': 128"));

    /* A row of two chunks cannot be split further. */
    scripted.loads = 0;
    assert_ok(
        tune("sum", "{'tune': {'splits': [1, 2, 4, 8, 16]}}", "{'shapes': {'x': [2, 8192]}}"));
    assert_int_equal(rig.result.candidates, 2);
    assert_int_equal(scripted.loads, 2); /* both share the fold; one adds the finish */
}

/* A family's space must offer a choice, in tiles that a spec could hold. */
static size_t count_candidates(const kiln_op *op) {
    kiln_workload *shapes;
    call bound;
    search_space space = {0};
    assert_ok(kiln_op_workload(op, 0, KILN_BF16, &shapes));
    assert_ok(call_bind_workload(op->spec, &shapes->call, &bound));
    assert_ok(space_build(&space, &bound, &rig.context->device->target));
    assert_in_range(space.count, 1, 4000);
    for (size_t c = 0; c < space.count; c++)
        assert_ok(tile_check(op->spec->form->tile, &space.items[c].tile));
    free(space.items);
    kiln_workload_free(shapes);
    return space.count;
}

/* Some built-ins, such as sort, leave nothing to choose, but one of each family does. */
static void every_family_has_a_space(void **state) {
    (void)state;
    for (size_t f = 0; family_catalog.forms[f]; f++) {
        const spec_form *form = family_catalog.forms[f];
        bool found = form->tile->is_declared_by_spec;
        for (size_t i = 0; !found && kiln_builtin_name(i); i++) {
            kiln_op *op = load_op(rig.context, kiln_builtin_name(i), NULL);
            found = op->spec->form == form && count_candidates(op) >= 8;
            kiln_op_free(op);
        }
        if (!found) fail_msg("no built-in of the %s family has 8 candidates", form->name);
    }
    kiln_op *scan = load_op(rig.context, "cumsum", NULL); /* which has a form of its own */
    assert_true(count_candidates(scan) >= 8);
    kiln_op_free(scan);
}

/* Best at a shape that the planner never chooses, with a cluster that helps only near it. */
static double matmul_landscape(const tile *chosen) {
    const int32_t *values = chosen->values;
    const double off_shape = fabs(log(values[0] / 192.0)) + fabs(log(values[1] / 128.0));
    const double cluster = values[4] == (off_shape < 0.3 ? 2 : 1) ? 0 : 0.03;
    const int wgmma = 4;
    return 900 * (chosen->kernel == wgmma ? 1 : 2) *
           (1 + 0.12 * off_shape + cluster + 0.04 * abs(values[3] - 4) + 0.2 * (values[2] != 64) +
            0.3 * (values[5] - 1));
}

static void a_matmul_search_finds_the_best_in_a_fraction_of_the_space(void **state) {
    (void)state;
    scripted.landscape = matmul_landscape;
    assert_ok(tune("linear", NULL,
                   "{'dtype': 'bf16', 'shapes': {'x': [512, 512], 'weight': [512, 512]}, 'values': "
                   "{'x': 0}}"));
    assert_winner("'m': 192, 'n': 128, 'k': 64, 'stages': 4, 'cluster': 2");
    assert_true(rig.result.finished && rig.result.tried < rig.result.candidates / 3);
}

static void an_exhaustive_search_tries_everything(void **state) {
    (void)state;
    static const char call[] = "{'shapes': {'x': [2, 256]}}";
    scripted.script = "'threads': 128=900;threads=9000;";
    assert_ok(tune("max", NULL, call));
    assert_true(rig.result.finished && rig.result.tried < rig.result.candidates);
    rig.options.exhaustive = 1;
    assert_ok(tune("max", NULL, call));
    assert_true(rig.result.finished && rig.count == rig.result.candidates);
}

static void a_search_that_is_cut_short_still_has_a_winner(void **state) {
    (void)state;
    scripted.script = "'size': 1024, 'threads': 256=10;size=5;";
    rig.stop_after = 2;
    assert_ok(tune("add", NULL, SMALL_ADD));
    assert_true(!rig.result.finished && rig.result.tried == 2);
    assert_near(rig.result.winner_microseconds, 5);
    rig.stop_after = 0;
    rig.options.budget_seconds = 1e-9;
    assert_ok(tune("add", NULL, SMALL_ADD));
    assert_true(!rig.result.finished && rig.result.tried == 1);
    assert_string_equal(rig.result.winner_tile, rig.result.default_tile);
}

static void a_search_goes_on_in_a_new_context_after_a_fault(void **state) {
    (void)state;
    static kiln_candidate earlier[4];
    scripted.script = "'size': 256=6;'size': 512=fault;'size': 2048=7;";
    rig.options.jobs = 1;
    assert_refused(tune("add", FOUR_SIZES, SMALL_ADD), KILN_ERROR_DRIVER, "an illegal address");
    assert_int_equal(told_of("'size': 512")->state, KILN_CANDIDATE_FAULTED);
    rig.options.earlier = memcpy(earlier, rig.told, sizeof earlier);
    rig.options.earlier_count = rig.count;
    kiln_close(rig.context);
    assert_ok(scripted_open(NULL, &rig.context));
    assert_ok(tune("add", FOUR_SIZES, SMALL_ADD));
    assert_winner("'size': 256");
    assert_true(rig.result.finished && rig.result.tried == 4);
}

static void what_cannot_be_tuned_is_refused(void **state) {
    (void)state;
    assert_refused(tune("add", NULL, "{'shapes': {'a': [0], 'b': [0]}}"), KILN_ERROR_ARGUMENT,
                   "nothing to tune");
    assert_refused(tune("add", "{'tile': {'kernel': 'transpose'}}", SMALL_ADD), KILN_ERROR_SPEC,
                   "no input is transposed");
    rig.options.earlier_count = 1;
    assert_refused(tune("add", NULL, SMALL_ADD), KILN_ERROR_ARGUMENT, "earlier is NULL");
    rig.options.budget_seconds = NAN;
    assert_refused(tune("add", NULL, SMALL_ADD), KILN_ERROR_ARGUMENT, "budget_seconds");
    kiln_close(rig.context);
    rig.context = open_context("sm_90");
    assert_refused(tune("add", NULL, SMALL_ADD), KILN_ERROR_UNSUPPORTED, "it has no device");
}

static void bench_gives_the_time_of_one_launch(void **state) {
    (void)state;
    kiln_op *op = load_op(rig.context, "sum", "{'tile': {'splits': 2}}");
    kiln_workload *shapes;
    kiln_bench_result result = {.size = sizeof result};
    assert_ok(kiln_workload_parse(op, json("{'shapes': {'x': [2, 8192]}}"), &shapes));
    scripted.script = "'splits': 2=12.5;";
    assert_ok(kiln_bench(op, shapes, &result));
    assert_near(result.microseconds, 12.5);
    kiln_workload_free(shapes);
    kiln_op_free(op);
}

int main(int argc, char **argv) {
    if (argc > 1) cmocka_set_test_filter(argv[1]);
    const struct CMUnitTest tests[] = {
        RIG_TEST(the_fastest_wins),
        RIG_TEST(a_hopeless_candidate_gets_two_launches),
        RIG_TEST(a_win_within_the_noise_replaces_nothing),
        RIG_TEST(a_clock_that_slows_does_not_favour_the_first),
        RIG_TEST(a_fast_candidate_with_a_problem_loses),
        RIG_TEST(a_rival_of_a_finalist_that_fails_gets_another_heat),
        RIG_TEST(a_candidate_that_does_not_compile_is_reported),
        RIG_TEST(a_compile_that_hangs_is_given_up),
        RIG_TEST(a_wrong_default_is_replaced_by_a_slower_tile),
        RIG_TEST(the_sample_catches_wrong_results_in_every_family),
        RIG_TEST(real_kernels_pass_and_a_broken_one_does_not),
        RIG_TEST(tuning_an_op_in_place_leaves_the_callers_data),
        RIG_TEST(pinned_values_are_held_and_equal_plans_are_timed_once),
        RIG_TEST(every_family_has_a_space),
        RIG_TEST(a_matmul_search_finds_the_best_in_a_fraction_of_the_space),
        RIG_TEST(an_exhaustive_search_tries_everything),
        RIG_TEST(a_search_that_is_cut_short_still_has_a_winner),
        RIG_TEST(a_search_goes_on_in_a_new_context_after_a_fault),
        RIG_TEST(what_cannot_be_tuned_is_refused),
        RIG_TEST(bench_gives_the_time_of_one_launch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
