/* Ranges and recordings: a cache made from either serves every call with its fast kernels. */
#include "rig.h"

#include "plan/sample.h"
#include "runtime/needs.h"
#include "runtime/op.h"

#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

enum { DRAWS = 200 };

#define CUSTOM_SPEC                                                                                \
    "{'kiln': 1, 'family': 'custom', 'entry': 'k', 'code': '__global__ void k(T *x, T *out) {}', " \
    "'outputs': [{'name': 'out'}], 'inputs': [{'name': 'x'}], 'arguments': ['x', 'out'], "         \
    "'launch': {'grid': [1], 'block': [32]}}"

/* The shapes are written in m and n, which run from 1 up to these. An n of 0 is not used. */
static const struct sweep {
    const char *spec, *shapes;
    int m, n;
} sweeps[] =
    {
        {"add", "'a': ['m', 'n'], 'b': ['n']", 40, 300},
        {"linear", "'x': ['m', 1032], 'weight': [3000, 1032]", 4096, 0},
        {"matmul", "'a': ['m', 'n', 16], 'b': ['m', 16, 'n']", 200, 20},
        {"conv", "'x': ['m', 64, 'n', 'n'], 'weight': [64, 64, 1, 1]", 16, 64},
        {"attention", "'q': [1, 8, 'n', 64], 'k': [1, 2, 'm', 64], 'v': [1, 2, 'm', 64]", 1500, 4},
        {"attention",
         "'q': ['n', 8, 'm', 128], 'k': ['n', 8, 'm + 1', 128], 'v': ['n', 8, 'm + 1', 128]", 1200,
         3},
        {"layer_norm", "'x': ['n', 'm'], 'weight': ['m'], 'bias': ['m']", 9000, 2},
        {"softmax", "'x': ['m', 'm + 1']", 9000, 0},
        {"sum", "'x': ['m', 'n']", 2000, 9},
        {"cumsum", "'x': [3, 'm']", 20000, 0},
        {"cumsum", "'x': ['m', 4096]", 3000, 0},
        {"moe_linear", "'x': ['m', 1, 512], 'weight': [16, 768, 512], 'expert_ids': ['m', 4]", 3000,
         0},
        {"paged_attention",
         "'q': ['m', 32, 128], 'k': [512, 16, 8, 128], 'v': [512, 16, 8, 128], 'q_starts': ['m + "
         "1'], 'kv_lengths': ['m'], 'page_table': ['m', 'n']",
         256, 64},
        {"embedding", "'table': [1000, 'n'], 'ids': ['m']", 100, 100},
        {"attention", "'q': ['n', 32, 1, 128], 'k': ['n', 8, 'm', 128], 'v': ['n', 8, 'm', 128]",
         1024, 32},
        {"top_k", "'x': ['m', 131072]", 600, 0},
        {"top_k", "'x': ['n', 'm + 1']", 6000, 3},
        {"sample", "'logits': ['m', 128256], 'seed': ['m']", 300, 0},
        {"group_norm", "'x': ['m', 64, 'n', 'n']", 40, 96},
        {"max_pool", "'x': ['m', 16, 'n', 32]", 30, 100},
        {CUSTOM_SPEC, "'x': ['m']", 1000, 0},
},
  *sweep;

static const char *overrides_of(const char *workloads) {
    static char overrides[1024];
    const char *own = strcmp(sweep->spec, "top_k") == 0        ? "'k': 2, "
                      : strcmp(sweep->spec, "group_norm") == 0 ? "'groups': 8, "
                      : strcmp(sweep->spec, "max_pool") == 0   ? "'kernel_size': [1, 2], "
                                                               : "";
    snprintf(overrides, sizeof overrides, "{%s'dtypes': ['bf16']%s}", own, workloads);
    return overrides;
}

static void open_sweep(kiln_options options) {
    rig_open_with(options, sweep->spec, overrides_of(""));
}

/* The same calls each time, spelled out with no help from the library's ranges. */
static void run_sweep(kiln_status (*run)(const char *quoted)) {
    uint64_t seed = 21;
    for (int i = 0; i < DRAWS; i++) {
        const int m = 1 + (int)(random_next(&seed) % (uint64_t)(i % 2 ? sweep->m : sweep->m / 8));
        const int n = 1 + (int)(random_next(&seed) % (uint64_t)max_i64(sweep->n, 1));
        text call = {0};
        text_add(&call, "{'shapes': {");
        for (const char *at = sweep->shapes; *at; at++) {
            const bool next = strncmp(at, "'m + 1'", 7) == 0, is_n = strncmp(at, "'n'", 3) == 0;
            if (next || is_n || strncmp(at, "'m'", 3) == 0) {
                text_format(&call, "%d", is_n ? n : m + next);
                at += next ? 6 : 2;
            } else {
                text_add_bytes(&call, at, 1);
            }
        }
        text_add(&call, "}}");
        assert_ok(run(call.data));
        text_free(&call);
    }
}

static kiln_status launch_on_fake(const char *quoted) { return launch_json(quoted, 0, NULL); }

static void serve_each_sweep(void) {
    use_no_nvrtc();
    for (sweep = sweeps; sweep < sweeps + COUNT_OF(sweeps); sweep++) {
        gpu->parameter_count = sweep->spec[0] == '{' ? 2 : 0;
        open_sweep((kiln_options){0});
        run_sweep(launch_on_fake);
        assert_int_equal(rig_counts().fallbacks + rig_counts().downgrades, 0);
        assert_true(rig_counts().cache_hits > 0);
    }
}

static void compile_ranges(void) {
    use_fake_nvrtc();
    for (sweep = sweeps; sweep < sweeps + COUNT_OF(sweeps); sweep++) {
        char listed[512], n[32] = "";
        if (sweep->n) snprintf(n, sizeof n, ", 'n': [1, %d]", sweep->n);
        snprintf(listed, sizeof listed,
                 ", 'workloads': [{'ranges': {'m': [1, %d]%s}, 'shapes': {%s}}]", sweep->m, n,
                 sweep->shapes);
        rig_open_with((kiln_options){.device = "sm_90"}, sweep->spec, overrides_of(listed));
        assert_ok(kiln_precompile(rig.op, NULL, NULL));
    }
}

static void shapes_within_compiled_ranges_get_their_fast_kernels(void **state) {
    (void)state;
    in_child(compile_ranges);
    serve_each_sweep();
}

static kiln_status launch_and_hold_compiles(const char *quoted) {
    TRY(launch_on_fake(quoted));
    if (access("gate", F_OK) != 0) save("gate", "", 0); /* a launch that waited would now hang */
    return KILN_OK;
}

static void in_the_background_only_the_first_launch_of_a_sweep_waits(void **state) {
    (void)state;
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_WAITS_ON", "__global__", 1);
    for (sweep = sweeps; sweep < sweeps + COUNT_OF(sweeps); sweep++) {
        gpu->parameter_count = sweep->spec[0] == '{' ? 2 : 0;
        open_sweep((kiln_options){.cache_dir = "", .background = 1});
        run_sweep(launch_and_hold_compiles);
        assert_int_equal(unlink("gate"), 0);
        assert_ok(kiln_wait_for_compiles(rig.context));
        const uint64_t stand_ins = rig_counts().stand_ins;
        run_sweep(launch_on_fake);
        assert_int_equal(rig_counts().stand_ins, stand_ins);
    }
}

static void record_on_the_cpu(void) {
    setenv("KILN_RECORD", "calls", 1);
    for (sweep = sweeps; sweep < sweeps + COUNT_OF(sweeps); sweep++) {
        open_sweep((kiln_options){.device = "cpu"});
        run_sweep(prepare_json);
        assert_int_equal(rig.warnings, 0);
    }
}

static int is_spec(const struct dirent *entry) { return strstr(entry->d_name, ".json") != NULL; }

/* Gives the count of their workloads. */
static int load_recorded(bool compile) {
    struct dirent **entries;
    int workloads = 0;
    const int count = scandir("calls", &entries, is_spec, alphasort);
    assert_true(count > 0);
    for (int i = 0; i < count; i++) {
        char path[512];
        snprintf(path, sizeof path, "calls/%s", entries[i]->d_name);
        rig_open_with((kiln_options){.device = "sm_90"}, path, NULL);
        if (compile) assert_ok(kiln_precompile(rig.op, NULL, NULL));
        workloads += rig.op->spec->workload_count;
        free(entries[i]);
    }
    free(entries);
    return workloads;
}

static void compile_recorded(void) {
    use_fake_nvrtc();
    load_recorded(true);
}

static void a_recorded_run_replays_on_its_fast_kernels(void **state) {
    (void)state;
    in_child(record_on_the_cpu);
    in_child(compile_recorded);
    serve_each_sweep();
    assert_true(load_recorded(false) < (int)COUNT_OF(sweeps) * DRAWS / 10);
}

static kiln_status compare_gpus(void *user, const workload *shapes) {
    static plan usual, other;
    call bound;
    (void)user;
    TRY(call_bind_workload(rig.op->spec, shapes, &bound));
    plan_call(&bound, &rig.context->device->target, &usual);
    static const int counts[] = {16, 78, 114, 144};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        plan_call(&bound, &(target){.arch = 90, .sm_count = counts[i]}, &other);
        for (const step *each = other.steps; each < other.steps + other.step_count; each++) {
            bool built = false;
            for (int s = 0; s < usual.step_count; s++)
                built |= memcmp(&each->kernel, &usual.steps[s].kernel, sizeof(variant)) == 0;
            if (!built)
                fail_msg("%s: %d SMs need another kernel for %s", rig.op->spec->name, counts[i],
                         call_workload_line(&bound).text);
        }
    }
    return KILN_OK;
}

static kiln_status compare_gpus_on(const char *quoted) {
    kiln_workload *shapes;
    TRY(kiln_workload_parse(rig.op, json(quoted), &shapes));
    const kiln_status status = compare_gpus(NULL, &shapes->call);
    kiln_workload_free(shapes);
    return status;
}

static void no_gpu_needs_a_kernel_that_its_architecture_does_not(void **state) {
    (void)state;
    for (sweep = sweeps; sweep < sweeps + COUNT_OF(sweeps); sweep++) {
        open_sweep((kiln_options){.device = "sm_90"});
        run_sweep(compare_gpus_on);
    }
    for (size_t i = 0; kiln_builtin_name(i); i++) {
        rig_open_with((kiln_options){.device = "sm_90"}, kiln_builtin_name(i), NULL);
        sampler from = {.spec = rig.op->spec,
                        .dtype = dtype_first(rig.op->spec->dtypes),
                        .gpu = &rig.context->device->target,
                        .visit = compare_gpus};
        assert_ok(sample_each(&from, SAMPLE_USUAL));
        assert_ok(sample_each(&from, SAMPLE_AWKWARD));
    }
}

static kiln_status prepare_sample(void *user, const workload *shapes) {
    kiln_arg args[MAX_OPERANDS];
    (void)user;
    return kiln_prepare(rig.op, args, workload_arguments(shapes, rig.op->spec, args), NULL);
}

static void run_awkward_calls(kiln_options options) {
    static const char *const ops[][2] = {
        {"cast", "{'dtypes': ['f16']}"},
        {"pad", F32_ONLY},
        {"linear", "{'dtypes': ['f16'], 'tile': {'kernel': 'mma'}}"},
        {"attention", "{'dtypes': ['f16'], 'causal': true}"},
        {"softmax", "{'dtypes': ['f16'], 'causal': true}"},
        {"{'kiln': 1, 'extends': 'exp', 'name': '../a b'}", F32_ONLY},
    };
    for (size_t i = 0; i < COUNT_OF(ops); i++) {
        rig_open_with(options, ops[i][0], ops[i][1]);
        assert_ok(sample_each(&(sampler){.spec = rig.op->spec,
                                         .dtype = dtype_first(rig.op->spec->dtypes),
                                         .gpu = &rig.context->device->target,
                                         .visit = prepare_sample},
                              SAMPLE_AWKWARD));
        assert_int_equal(rig.warnings, 0);
    }
}

static void record_awkward_calls(void) {
    use_fake_nvrtc();
    setenv("KILN_RECORD", "calls", 1);
    run_awkward_calls((kiln_options){.cache_dir = ""});
}

static void a_recording_keeps_overrides_dtypes_strides_alignment_and_scalars(void **state) {
    (void)state;
    in_child(record_awkward_calls);
    in_child(compile_recorded);
    use_no_nvrtc();
    run_awkward_calls((kiln_options){.strict = 1});
}

static void launches_that_share_kernels_make_one_workload(void **state) {
    (void)state;
    use_fake_nvrtc();
    setenv("KILN_RECORD", "calls", 1);
    for (int run = 0; run < 2; run++) {
        rig_open();
        for (int64_t i = 1; i <= 2000; i++) assert_ok(launch_add((i + run + 1000) << 12, NULL));
        assert_int_equal(load_recorded(false), 1);
    }
    rig_open();
    assert_ok(launch_unusual());
    assert_int_equal(load_recorded(false), 2);
}

static int turn;

/* Each dtype and length of b needs a kernel that no other does. */
static void *prepare_own_call(void *length) {
    char call[128];
    static const char *const dtypes[] = {"f16", "bf16", "f32", "f64", "i32", "i64"};
    kiln_workload *shapes;
    size_t count;
    snprintf(call, sizeof call, "{\"dtype\": \"%s\", \"shapes\": {\"a\": [4096], \"b\": [%s]}}",
             dtypes[turn], (const char *)length);
    assert_ok(kiln_workload_parse(rig.op, call, &shapes));
    const kiln_arg *args = kiln_workload_args(shapes, &count);
    assert_ok(kiln_prepare(rig.op, args, count, NULL));
    kiln_workload_free(shapes);
    return NULL;
}

static void record_on_two_threads(void) {
    pthread_t other;
    rig_open_with((kiln_options){.device = "cpu"}, "add", NULL);
    assert_int_equal(pthread_create(&other, NULL, prepare_own_call, "4096"), 0);
    prepare_own_call("1");
    pthread_join(other, NULL);
}

static void processes_and_threads_that_record_at_once_lose_nothing(void **state) {
    (void)state;
    pid_t children[6];
    setenv("KILN_RECORD", "calls", 1);
    for (turn = 0; turn < (int)COUNT_OF(children); turn++)
        children[turn] = start_child(record_on_two_threads);
    for (size_t i = 0; i < COUNT_OF(children); i++) finish_child(children[i]);
    assert_int_equal(load_recorded(false), 2 * COUNT_OF(children));
}

static void a_folder_that_cannot_be_written_costs_one_warning(void **state) {
    (void)state;
    use_fake_nvrtc();
    save("file", "", 0);
    setenv("KILN_RECORD", "file/calls", 1);
    rig_open();
    kiln_op *other = load_op(rig.context, "sub", NULL);
    const add_call call = contiguous_call(1, (int64_t[]){9});
    assert_ok(launch_add(1000, NULL));
    assert_ok(launch_unusual());
    assert_ok(launch_call(other, &call, NULL));
    kiln_op_free(other);
    assert_int_equal(rig.warnings, 1);
    assert_contains(rig.warning, "file/calls");
}

static void compile_plain_add(void) {
    use_fake_nvrtc();
    precompile_elsewhere("sm_90", F32_ONLY);
}

#define UNUSUAL_JSON                                                                               \
    "{'dtype': 'f32', 'shapes': {'a': [30, 50, 70, 90], 'b': [30, 50, 70, 90]}, "                  \
    "'strides': {'a': [1575000, 25200, 270, 2]}}"

static void a_fallback_and_a_refusal_print_the_workload_to_add(void **state) {
    (void)state;
    in_child(compile_plain_add);
    use_no_nvrtc();
    rig_open();
    assert_ok(launch_unusual());
    assert_contains(rig.warning, json(UNUSUAL_JSON));
    rig_open_with((kiln_options){.strict = 1}, "add", F32_ONLY);
    assert_refused(launch_unusual(), KILN_ERROR_NO_KERNEL, json(UNUSUAL_JSON));
}

#define LINEAR_JSON "{'dtype': 'bf16', 'shapes': {'x': [4096, 4096], 'weight': [4096, 4096]}}"

static void compile_linear_for_sm_80(void) {
    use_fake_nvrtc();
    rig_open_with((kiln_options){.device = "sm_80"}, "linear", NULL);
    assert_ok(prepare_json(LINEAR_JSON));
}

static void a_downgrade_prints_it_too(void **state) {
    (void)state;
    in_child(compile_linear_for_sm_80);
    use_no_nvrtc();
    rig_open_with((kiln_options){0}, "linear", NULL);
    assert_ok(launch_json(LINEAR_JSON, 0, NULL));
    assert_int_equal(rig_counts().downgrades, 1);
    assert_contains(rig.warning, json(LINEAR_JSON));
}

static void bad_ranges_are_refused(void **state) {
    (void)state;
    static const char *const cases[][3] = {
        {"{'m': [9, 1]}", "'a': ['m'], 'b': [1]", "\"m\" is backward"},
        {"{'m': [1, 9], 'n': [1, 2]}", "'a': ['m'], 'b': [1]", "\"n\" is unused"},
        {"{'m': [1, 9]}", "'a': ['m', 'k'], 'b': [1]", "unknown name"},
        {"{'m': [1, 9]}", "'a': ['m / 2'], 'b': [1]", "want integers"},
        {"{'m': [1, 9]}", "'a': ['m - 2'], 'b': [1]", "at m = 1: got an extent of -1"},
        {"{'m': [2, 9], 'n': [2, 5]}", "'a': ['m'], 'b': ['n']", "at m = 9, n = 5: \"b\""},
        {"{'m': [1, 9]}", "'a': ['m * 9007199254740991'], 'b': [1]", "at m = 9: an expression"},
        {"{'m': [1, 2048], 'n': [1, 513]}", "'a': ['m', 'n'], 'b': [1]", "limit of 1048576 points"},
        {"{'m': [0, 9007199254740991]}", "'a': ['m'], 'b': [1]", "limit of 1048576 points"},
        {"{'m': [1]}", "'a': ['m'], 'b': [1]", "lowest and highest"},
        {"{'2m': [1, 2]}", "'a': [1], 'b': [1]", "2m"},
        {"[1, 2]", "'a': [1], 'b': [1]", "an object"},
        {"null", "'a': ['m'], 'b': [1]", "whole number"},
    };
    rig_open();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char quoted[256];
        kiln_workload *shapes;
        snprintf(quoted, sizeof quoted, "{'ranges': %s, 'shapes': {%s}}", cases[i][0], cases[i][1]);
        assert_refused(kiln_workload_parse(rig.op, json(quoted), &shapes), KILN_ERROR_SPEC,
                       cases[i][2]);
    }
}

static void a_ranged_workload_stands_for_its_highest_call(void **state) {
    (void)state;
    rig_open_with((kiln_options){0}, "clamp", NULL);
    kiln_workload *shapes;
    assert_ok(kiln_workload_parse(
        rig.op,
        json("{'ranges': {'m': [1, 5], 'n': [0, 2]}, 'shapes': {'x': [3, 'm']}, "
             "'strides': {'x': ['2 * m', 1]}, 'scalars': {'min': '-inf', 'max': 'n + 1'}}"),
        &shapes));
    assert_string_equal(kiln_workload_text(shapes),
                        "f32 x=[3, 5] (strides [10, 1]) min=-inf max=3");
    kiln_workload_free(shapes);
}

static void a_point_that_is_no_valid_call_is_named(void **state) {
    (void)state;
    use_fake_nvrtc();
    rig_open_with((kiln_options){.device = "sm_90"}, "add",
                  "{'dtypes': ['f32'], 'workloads': [{'ranges': {'m': [1, 4]}, 'shapes': {'a': "
                  "['m'], 'b': [4]}}]}");
    assert_refused(kiln_precompile(rig.op, NULL, NULL), KILN_ERROR_ARGUMENT, "at m = 2: ");
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_within_compiled_ranges_get_their_fast_kernels),
        cmocka_unit_test(in_the_background_only_the_first_launch_of_a_sweep_waits),
        cmocka_unit_test(a_recorded_run_replays_on_its_fast_kernels),
        cmocka_unit_test(no_gpu_needs_a_kernel_that_its_architecture_does_not),
        cmocka_unit_test(a_recording_keeps_overrides_dtypes_strides_alignment_and_scalars),
        cmocka_unit_test(launches_that_share_kernels_make_one_workload),
        cmocka_unit_test(processes_and_threads_that_record_at_once_lose_nothing),
        cmocka_unit_test(a_folder_that_cannot_be_written_costs_one_warning),
        cmocka_unit_test(a_fallback_and_a_refusal_print_the_workload_to_add),
        cmocka_unit_test(a_downgrade_prints_it_too),
        cmocka_unit_test(bad_ranges_are_refused),
        cmocka_unit_test(a_ranged_workload_stands_for_its_highest_call),
        cmocka_unit_test(a_point_that_is_no_valid_call_is_named),
    };
    return run_on_fake_driver(tests, COUNT_OF(tests));
}
