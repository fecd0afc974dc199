/* Specs that extend others, overrides, and the choice among tuned entries. */
#include "fixture.h"

#include <cjson/cJSON.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static kiln_context *context;

static int open_target(void **state) {
    (void)state;
    context = open_context("sm_90");
    return 0;
}

static int close_target(void **state) {
    (void)state;
    kiln_close(context);
    return 0;
}

static kiln_status try_load(const char *spec, const char *overrides) {
    kiln_op *op;
    const kiln_status status = kiln_op_load(context, spec, json(overrides), &op);
    kiln_op_free(op);
    return status;
}

static kiln_op_info describe(const kiln_op *op) {
    kiln_op_info info = {.size = sizeof info};
    assert_ok(kiln_op_describe(op, &info));
    return info;
}

/* `tile` is a part of the chosen tile's JSON. */
static void assert_choice(kiln_op *op, const char *call, const char *origin, const char *tile) {
    kiln_workload *shapes;
    kiln_plan *steps;
    kiln_step_info step = {.size = sizeof step};
    size_t count;
    assert_ok(kiln_workload_parse(op, json(call), &shapes));
    const kiln_arg *args = kiln_workload_args(shapes, &count);
    assert_ok(kiln_plan_create(op, args, count, &steps));
    assert_ok(kiln_plan_step(steps, 0, &step));
    assert_string_equal(step.tile_origin, origin);
    assert_contains(step.tile, json(tile));
    kiln_plan_free(steps);
    kiln_workload_free(shapes);
}

#define FLAT(length) "{'shapes': {'x': [" #length "]}}"
#define TUNED(arch, call, tile) "{'arch': '" arch "', 'workload': " call ", 'tile': " tile "}"

static void every_builtin_loads_under_its_own_name(void **state) {
    (void)state;
    assert_non_null(kiln_builtin_name(0));
    for (size_t i = 0; kiln_builtin_name(i); i++) {
        assert_true(i == 0 || strcmp(kiln_builtin_name(i - 1), kiln_builtin_name(i)) < 0);
        kiln_op *op = load_op(context, kiln_builtin_name(i), NULL);
        assert_string_equal(describe(op).name, kiln_builtin_name(i));
        kiln_op_free(op);
    }
    assert_null(kiln_builtin_name(SIZE_MAX));
}

static void objects_merge_lists_replace_and_null_removes(void **state) {
    (void)state;
    save_json("base.json", "{'kiln': 1, 'extends': 'abs', 'name': 'base', 'description': 'kept', "
                           "'dtypes': ['f32', 'f64'], 'tile': {'size': 768, 'threads': 192}}");
    save_json("top.json", "{'extends': 'base.json', 'dtypes': ['f16'], 'tile': {'threads': 96}}");
    static const struct {
        const char *overrides, *name, *description, *origin, *tile;
    } cases[] = {
        {NULL, "top", "kept", "pinned", "'size': 768, 'threads': 96"},
        {"{'tile': {'size': 384}}", "top", "kept", "pinned", "'size': 384, 'threads': 96"},
        {"{'tile': {'size': 64, 'threads': null}}", "top", "kept", "pinned", "'size': 64,"},
        {"{'tile': null, 'description': null, 'name': 'new'}", "new", "", "planner", "'size'"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        kiln_op *op = load_op(context, "top.json", cases[i].overrides);
        assert_string_equal(describe(op).name, cases[i].name);
        assert_string_equal(describe(op).description, cases[i].description);
        assert_int_equal(describe(op).dtypes, KILN_DTYPE_BIT(KILN_F16));
        assert_choice(op, FLAT(100000), cases[i].origin, cases[i].tile);
        kiln_op_free(op);
    }
}

static void a_relative_path_starts_at_the_file_that_names_it(void **state) {
    (void)state;
    assert_int_equal(mkdir("specs", 0700), 0);
    save_json("base.json", "{'extends': 'abs', 'description': 'outer'}");
    save_json("specs/base.json", "{'extends': 'abs', 'description': 'inner'}");
    save_json("specs/top.json", "{'extends': 'base.json'}");
    assert_int_equal(symlink("specs/top.json", "link.json"), 0);
    static const char *const cases[][2] = {
        {"specs/top.json", "inner"}, {"link.json", "inner"}, {"{'extends': 'base.json'}", "outer"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        kiln_op *op = load_op(context, cases[i][0], NULL);
        assert_string_equal(describe(op).description, cases[i][1]);
        kiln_op_free(op);
    }
}

static void a_fault_is_located_in_the_layer_that_has_it(void **state) {
    (void)state;
    save_json("bad.json", "{'extends': 'abs',\n'tile': {'threads': 7}}");
    save_json("heir.json", "{'extends': 'bad.json', 'tile': {'size': 64}}");
    save_json("orphan.json", "{\n'extends': 'gone.json'}");
    save_json("a.json", "{'extends': 'b.json'}");
    save_json("b.json", "{\n'extends': './a.json'}");
    text large = {0};
    text_format(&large, "{%*s}", 1 << 20, "");
    save("large.json", large.data, large.length);
    text_free(&large);
    static const struct {
        const char *spec, *overrides;
        kiln_status status;
        const char *words;
    } cases[] = {
        {"heir.json", NULL, KILN_ERROR_SPEC, "bad.json:2:21: "},
        {"orphan.json", NULL, KILN_ERROR_SPEC, "orphan.json:2:12: cannot read gone.json"},
        {"a.json", NULL, KILN_ERROR_SPEC,
         "b.json:2:12: \"extends\" goes round in a cycle: a.json -> b.json -> ./a.json"},
        {"abs", "{'tile': {'treads': 64}}", KILN_ERROR_SPEC, "overrides:1:11: unknown key"},
        {"abs", "{'tiel': null}", KILN_ERROR_SPEC, "overrides:1:2: unknown key"},
        {"abs", "{'extends': 'exp'}", KILN_ERROR_SPEC, "overrides cannot set"},
        {"abs", "[]", KILN_ERROR_SPEC, "overrides:1:1: "},
        {"swiglue", NULL, KILN_ERROR_FILE, "did you mean \"swiglu\"?"},
        {"gone.json", NULL, KILN_ERROR_FILE, "No such file"},
        {".", NULL, KILN_ERROR_FILE, "Is a directory"},
        {"large.json", NULL, KILN_ERROR_FILE, "limit of 1 MiB"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_refused(try_load(cases[i].spec, cases[i].overrides), cases[i].status,
                       cases[i].words);
    assert_ok(try_load("heir.json", "{'tile': {'threads': 64}}"));
}

static void tuned_lists_join_with_the_later_layer_first(void **state) {
    (void)state;
    save_json(
        "base.json",
        "{'extends': 'abs', 'tuned': [" TUNED("sm_90", FLAT(1000), "{'threads': 32}") ", " TUNED(
            "sm_90", FLAT(100000), "{'threads': 96}") "]}");
    const char *overrides = "{'tuned': [" TUNED("sm_90", FLAT(1000), "{'threads': 160}") "]}";
    kiln_op *op = load_op(context, "base.json", overrides);
    assert_choice(op, FLAT(1000), "tuned", "'threads': 160");
    assert_choice(op, FLAT(100000), "tuned", "'threads': 96");
    kiln_op_free(op);

    op = load_op(context, "base.json", "{'dtypes': ['f16'], 'inputs': [{'name': 'x'}]}");
    assert_choice(op, FLAT(1000), "tuned", "'threads': 32");
    kiln_op_free(op);
    op = load_op(context, "base.json", "{'tuned': null}");
    assert_choice(op, FLAT(1000), "planner", "'threads'");
    kiln_op_free(op);
}

static void an_inherited_workload_that_no_longer_fits_is_dropped(void **state) {
    (void)state;
    save_json("base.json", "{'extends': 'abs', 'workloads': [{'dtype': 'f64', 'shapes': "
                           "{'x': [1]}}, " FLAT(2) ", " FLAT(3) "]}");
    kiln_op *op = load_op(context, "base.json", "{'dtypes': ['f32']}");
    assert_int_equal(describe(op).workload_count, 2);
    kiln_op_free(op);
}

static void the_nearest_tuned_entry_within_a_factor_of_two_is_chosen(void **state) {
    (void)state;
    static const char *const entries[] = {
        TUNED("sm_80", FLAT(1000), "{'threads': 224}"),
        TUNED("sm_90", FLAT(1000), "{'threads': 32}"),
        TUNED("sm_90", FLAT(3000), "{'threads': 96}"),
        TUNED("sm_90", "{'dtype': 'f16', 'shapes': {'x': [64, 64]}}", "{'threads': 160}"),
        TUNED("sm_90", FLAT(50000), "{'threads': 4096}"),
        TUNED("sm_90", FLAT(900000), "{'kernel': 'transpose'}"),
    };
    static const char *const cases[][3] = {
        {FLAT(499), "planner", "'threads'"},
        {FLAT(500), "tuned", "'threads': 32"},
        {FLAT(1732), "tuned", "'threads': 32"},
        {FLAT(1733), "tuned", "'threads': 96"},
        {FLAT(6000), "tuned", "'threads': 96"},
        {FLAT(6001), "planner", "'threads'"},
        {"{'dtype': 'bf16', 'shapes': {'x': [1000]}}", "planner", "'threads'"},
        {"{'dtype': 'f16', 'shapes': {'x': [32, 128]}}", "tuned", "'threads': 160"},
        {"{'dtype': 'f16', 'shapes': {'x': [16, 256]}}", "planner", "'threads'"},
        {"{'dtype': 'f16', 'shapes': {'x': [64, 64]}, 'strides': {'x': [1, 64]}}", "planner",
         "'threads'"},
        {FLAT(50000), "planner", "'threads'"},  /* its tile breaks a limit */
        {FLAT(900000), "planner", "'threads'"}, /* its kernel does not suit the call */
    };
    text overrides = {0};
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        text_format(&overrides, "%s%s", i ? ", " : "{'tuned': [", entries[i]);
    text_add(&overrides, "]}");
    kiln_op *op = load_op(context, "abs", overrides.data);
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_choice(op, cases[i][0], cases[i][1], cases[i][2]);
    kiln_op_free(op);
    text_free(&overrides);
}

static void a_pinned_value_wins_over_a_tuned_one_key_by_key(void **state) {
    (void)state;
    kiln_op *op = load_op(context, "abs",
                          "{'tile': {'threads': 96}, 'tuned': [" TUNED(
                              "sm_90", FLAT(10000), "{'size': 1152, 'threads': 192}") "]}");
    assert_choice(op, FLAT(10000), "tuned", "'size': 1152, 'threads': 96");
    assert_choice(op, FLAT(1000000), "pinned", "'threads': 96");
    kiln_op_free(op);
}

static void a_chain_may_be_as_long_as_its_limit_says(void **state) {
    (void)state;
    char path[24] = "abs", spec[64];
    for (int length = 2; length <= 17; length++) {
        snprintf(spec, sizeof spec, "{'extends': '%s'}", path);
        snprintf(path, sizeof path, "%d.json", length);
        save_json(path, spec);
    }
    assert_ok(try_load("16.json", "{'name': 'overridden'}"));
    assert_refused(try_load("17.json", NULL), KILN_ERROR_SPEC, "limit of 16 specs");
}

static sem_t parsing, may_go_on;
static _Thread_local bool pauses;

static void *allocate_after_pause(size_t size) {
    if (pauses) {
        pauses = false;
        sem_post(&parsing);
        sem_wait(&may_go_on);
    }
    return malloc(size);
}

static void *load_slowly(void *status) {
    pauses = true;
    *(kiln_status *)status = try_load("abs", NULL);
    return NULL;
}

static void load_promptly(void) {
    alarm(10);
    assert_ok(try_load("abs", NULL));
}

static void a_child_forked_while_another_thread_parses_can_parse(void **state) {
    (void)state;
    pthread_t thread;
    kiln_status status = KILN_ERROR_SPEC;
    assert_int_equal(sem_init(&parsing, 0, 0) | sem_init(&may_go_on, 0, 0), 0);
    cJSON_InitHooks(&(cJSON_Hooks){allocate_after_pause, free});
    assert_int_equal(pthread_create(&thread, NULL, load_slowly, &status), 0);
    sem_wait(&parsing);
    const pid_t child = start_child(load_promptly);
    sem_post(&may_go_on);
    assert_int_equal(pthread_join(thread, NULL), 0);
    assert_ok(status);
    finish_child(child);
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(every_builtin_loads_under_its_own_name),
        cmocka_unit_test(objects_merge_lists_replace_and_null_removes),
        cmocka_unit_test(a_relative_path_starts_at_the_file_that_names_it),
        cmocka_unit_test(a_fault_is_located_in_the_layer_that_has_it),
        cmocka_unit_test(tuned_lists_join_with_the_later_layer_first),
        cmocka_unit_test(an_inherited_workload_that_no_longer_fits_is_dropped),
        cmocka_unit_test(the_nearest_tuned_entry_within_a_factor_of_two_is_chosen),
        cmocka_unit_test(a_pinned_value_wins_over_a_tuned_one_key_by_key),
        cmocka_unit_test(a_chain_may_be_as_long_as_its_limit_says),
        cmocka_unit_test(a_child_forked_while_another_thread_parses_can_parse),
    };
    return run_isolated(tests, COUNT_OF(tests), open_target, close_target);
}
