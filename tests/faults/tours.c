#include "tours.h"

#include <kiln/files.h>
#include <kiln/tune.h>

#include "base/hash.h"

#include <glob.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

struct tour {
    const route *way;
    travelogue log;
    kiln_context *context;
    kiln_op *op;
    kiln_workload *shapes;
    kiln_plan *steps;
    kiln_file *file;
    void *memory;
    kiln_stream stream;
    kiln_event event;
    kiln_graph graph;
};

static void see(tour *on, const void *bytes, size_t length) {
    on->log.digest = 31 * on->log.digest + hash_bytes(bytes, length);
}

static void see_string(tour *on, const char *string) { see(on, string, strlen(string)); }

/* A step that is meant to fail. */
static kiln_status expect(kiln_status status, kiln_status wanted) {
    assert_int_not_equal(status, KILN_OK);
    return status == wanted ? KILN_OK : status;
}

static void hear(void *user, kiln_log_level level, const char *message) {
    travelogue *log = user;
    if (level != KILN_LOG_WARNING) return;
    log->warnings++;
    snprintf(log->warning.text, sizeof log->warning.text, "%s", message);
}

static kiln_status open_op(tour *on) {
    const route *way = on->way;
    const kiln_options options = {
        .size = sizeof options, .device = way->device, .log = hear, .log_user = &on->log};
    TRY(kiln_open(&options, &on->context));
    TRY(kiln_op_load(on->context, way->spec, json(way->overrides), &on->op));
    return way->call ? kiln_workload_parse(on->op, json(way->call), &on->shapes)
                     : kiln_op_workload(on->op, 0, KILN_NO_DTYPE, &on->shapes);
}

static kiln_status see_counts(tour *on) {
    kiln_context_info info = {.size = sizeof info};
    TRY(kiln_context_describe(on->context, &info));
    see_string(on, info.cache_dir);
    see(on, &info.fallbacks, sizeof info.fallbacks);
    return KILN_OK;
}

/* With addresses that have no memory behind them. */
static kiln_status launch_workload(tour *on, size_t offset) {
    enum { MOST = 32 };
    kiln_arg args[MOST];
    kiln_tensor tensors[MOST];
    size_t count;
    const kiln_arg *given = kiln_workload_args(on->shapes, &count);
    for (size_t i = 0; i < count; i++) {
        args[i] = given[i];
        if (!given[i].tensor) continue;
        tensors[i] = *given[i].tensor;
        tensors[i].data = (void *)((i + 1) * A_ADDRESS + offset);
        args[i].tensor = &tensors[i];
    }
    TRY(kiln_launch(on->op, args, count, on->stream));
    see_string(on, gpu->latest.kernel);
    see(on, &gpu->latest.arch, sizeof gpu->latest.arch);
    return KILN_OK;
}

static kiln_status launch(tour *on) {
    TRY(open_op(on));
    TRY(launch_workload(on, 0));
    TRY(kiln_synchronize(on->context, NULL));
    return see_counts(on);
}

/* The second launch finds the first one's plan, and gives its tensor maps new addresses. */
static kiln_status launch_twice(tour *on) {
    TRY(launch(on));
    return launch_workload(on, 4096);
}

/* A graph allocates its own scratch memory, and frees it. */
static kiln_status launch_captured(tour *on) {
    TRY(open_op(on));
    TRY(kiln_stream_create(on->context, &on->stream));
    TRY(kiln_capture_begin(on->context, on->stream));
    TRY(launch_workload(on, 0));
    return kiln_capture_end(on->context, on->stream, &on->graph);
}

static kiln_status inspect(tour *on) {
    size_t count;
    TRY(open_op(on));
    see_string(on, kiln_workload_text(on->shapes));
    const kiln_arg *args = kiln_workload_args(on->shapes, &count);
    TRY(kiln_plan_create(on->op, args, count, &on->steps));
    for (size_t s = 0; s < kiln_plan_steps(on->steps); s++) {
        kiln_step_info step = {.size = sizeof step};
        const char *ptx;
        TRY(kiln_plan_step(on->steps, s, &step));
        TRY(kiln_plan_ptx(on->steps, s, &ptx));
        see_string(on, step.tile);
        see_string(on, ptx);
    }
    return kiln_prepare(on->op, args, count, NULL);
}

static void see_entry(void *on, const kiln_cache_entry *entry) {
    see_string(on, entry->path);
    see_string(on, entry->label);
}

static kiln_status precompile(tour *on) {
    TRY(open_op(on));
    TRY(kiln_precompile(on->op, NULL, NULL));
    TRY(kiln_precompile(
        on->op, &(kiln_precompile_options){.size = sizeof(kiln_precompile_options), .ptx_only = 1},
        NULL));
    return kiln_cache_visit("cache", see_entry, on);
}

static void see_missing(void *on, const char *kernel, const char *call) {
    see_string(on, kernel);
    see_string(on, call);
}

static kiln_status check_cache(tour *on) {
    const kiln_precompile_options options = {
        .size = sizeof options, .check = 1, .on_missing = see_missing, .user = on};
    TRY(open_op(on));
    return kiln_precompile(on->op, &options, NULL);
}

/* A call that cannot be recorded still succeeds. */
static kiln_status record(tour *on) {
    size_t count;
    TRY(open_op(on));
    const kiln_arg *args = kiln_workload_args(on->shapes, &count);
    return kiln_prepare(on->op, args, count, NULL);
}

/* The fake runs no kernel, so the first result differs from the reference. */
static kiln_status verify(tour *on) {
    TRY(open_op(on));
    return expect(kiln_verify(on->op, NULL, NULL), KILN_ERROR_MISMATCH);
}

static kiln_status bench(tour *on) {
    kiln_bench_result result = {.size = sizeof result};
    TRY(open_op(on));
    TRY(kiln_bench(on->op, on->shapes, &result));
    see(on, &result, sizeof result);
    return KILN_OK;
}

/* On the fake every candidate is wrong. One that meets a failure only loses, so any message will
 * do. */
static kiln_status tune(tour *on) {
    TRY(open_op(on));
    error_set("%s", "");
    const kiln_status status =
        kiln_tune(on->op, on->shapes,
                  &(kiln_tune_options){.size = sizeof(kiln_tune_options), .jobs = 1}, NULL);
    assert_true(status != KILN_OK && kiln_last_error()[0]);
    on->log.forgives = true;
    return KILN_OK;
}

static kiln_status use_helpers(tour *on) {
    float values[] = {-1, 2, -3, 4};
    double microseconds;
    kiln_tensor x;
    const kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("out", &x)};
    TRY(open_op(on));
    TRY(kiln_stream_create(on->context, &on->stream));
    TRY(kiln_event_create(on->context, &on->event));
    TRY(kiln_alloc(on->context, sizeof values, &on->memory));
    TRY(kiln_tensor_init(&x, on->memory, KILN_F32, 1, (int64_t[]){4}));
    TRY(kiln_capture_begin(on->context, on->stream));
    TRY(kiln_copy(on->context, on->memory, values, sizeof values, on->stream));
    TRY(kiln_fill(on->context, on->memory, 0, sizeof *values, on->stream));
    TRY(kiln_launch(on->op, args, COUNT_OF(args), on->stream));
    TRY(kiln_capture_end(on->context, on->stream, &on->graph));
    TRY(kiln_graph_launch(on->context, on->graph, on->stream));
    TRY(kiln_event_record(on->context, on->event, on->stream));
    TRY(kiln_stream_wait(on->context, NULL, on->event));
    TRY(kiln_event_elapsed(on->context, on->event, on->event, &microseconds));
    TRY(kiln_copy(on->context, values, on->memory, sizeof values, NULL));
    TRY(kiln_synchronize(on->context, NULL));
    see(on, values, sizeof values);
    return KILN_OK;
}

static kiln_status refuse_spec(tour *on) {
    TRY(expect(open_op(on), KILN_ERROR_SPEC));
    see_string(on, kiln_last_error());
    return KILN_OK;
}

/* The fake NVRTC knows nothing from sm_100 on. */
static kiln_status refuse_arch(tour *on) { return expect(inspect(on), KILN_ERROR_NO_KERNEL); }

static kiln_status see_file(tour *on, const char *path) {
    kiln_file_close(on->file);
    TRY(kiln_file_open(path, &on->file));
    for (size_t i = 0; kiln_file_tensor_name(on->file, i); i++) {
        kiln_tensor tensor;
        TRY(kiln_file_tensor(on->file, kiln_file_tensor_name(on->file, i), &tensor));
        see(on, tensor.data, kiln_tensor_bytes(&tensor));
    }
    return KILN_OK;
}

static kiln_status use_files(tour *on) {
    uint16_t values[] = {0x3f80, 0x4000, 0x4040, 0x4080, 0x40a0, 0x40c0};
    kiln_tensor plain, turned;
    const kiln_arg both[] = {KILN_TENSOR("plain", &plain), KILN_TENSOR("turned", &turned)};
    TRY(kiln_tensor_init(&plain, values, KILN_BF16, 2, (int64_t[]){2, 3}));
    TRY(kiln_tensor_permute(&plain, (int[]){1, 0}, &turned));
    TRY(kiln_check_writable("cache/link.npy"));
    TRY(kiln_write_npy("cache/link.npy", &turned));
    TRY(kiln_write_safetensors("cache/both.safetensors", both, COUNT_OF(both)));
    TRY(see_file(on, "cache/link.npy"));
    TRY(see_file(on, "cache/both.safetensors"));
    return see_file(on, "narrow.safetensors");
}

#define PAIR "{'shapes': {'a': [64, 128], 'b': [128]}, 'values': {'b': [1, 2]}}"
#define F32_ADD "add", F32_ONLY
#define MOST_ROUTES 1024

static route routes[MOST_ROUTES] = {
    {"helpers", use_helpers, NULL, "abs", NULL, NULL},
    {"helpers on the CPU", use_helpers, "cpu", "abs", NULL, NULL},
    {"a shipped kernel", launch, NULL, "sub", F32_ONLY, NULL},
    {"layers of specs", launch, NULL, "top.json", "{'tile': {'threads': 64}}", NULL},
    {"scratch", launch, NULL, "sum", "{'axes': 'all'}", "{'shapes': {'x': [67108864]}}"},
    {"scratch in a graph", launch_captured, NULL, "sum", "{'axes': 'all'}",
     "{'shapes': {'x': [67108864]}}"},
    {"tensor maps", launch_twice, NULL, "matmul", NULL,
     "{'dtype': 'bf16', 'shapes': {'a': [4096, 4096], 'b': [4096, 4096]}}"},
    {"im2col", launch, NULL, "conv", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [8, 64, 32, 32], 'weight': [64, 64, 3, 3]}}"},
    {"clusters", launch, NULL, "softmax", NULL, "{'dtype': 'bf16', 'shapes': {'x': [4, 128256]}}"},
    {"a user's kernel", launch, NULL, "own.json", NULL, "{'shapes': {'x': [64]}}"},
    {"precompiling", precompile, "sm_80", "abs", F32_ONLY, NULL},
    {"checking ranges", check_cache, "sm_80", "abs",
     "{'dtypes': ['f32'], 'workloads': [{'ranges': {'m': [1, 3]}, 'shapes': {'x': ['m + 1']}}]}",
     NULL},
    {"recording", record, "cpu", "own.json", NULL, "{'shapes': {'x': [64]}}"},
    {"timing", bench, NULL, "abs", NULL, "{'shapes': {'x': [64]}}"},
    {"tuning", tune, NULL, "abs", "{'tune': {'size': [512]}}", "{'shapes': {'x': [64]}}"},
    {"a bad spec", refuse_spec, "cpu", "top.json", "{'tile': {'thread': 64}}", NULL},
    {"an unknown architecture", refuse_arch, "sm_120", F32_ADD, NULL},
    {"files", use_files, NULL, NULL, NULL, NULL},
};

const route *route_at(size_t index) { return routes[index].name ? &routes[index] : NULL; }

static void add_builtins(void) {
    const char *families[MOST_ROUTES] = {0};
    size_t count = 0, family_count = 0;
    while (routes[count].name) count++;
    kiln_context *context = open_context("cpu");
    for (size_t i = 0; kiln_builtin_name(i); i++) {
        const char *name = kiln_builtin_name(i);
        kiln_op *op = load_op(context, name, NULL);
        kiln_op_info info = {.size = sizeof info};
        assert_ok(kiln_op_describe(op, &info));
        if (name_index(info.family, families) < 0 || getenv("KILN_TEST_FULL")) {
            families[family_count++] = info.family;
            routes[count++] = (route){"inspecting", inspect, "sm_90", name, NULL, NULL};
            routes[count++] = (route){"verifying", verify, NULL, name, NULL, NULL};
        }
        kiln_op_free(op);
    }
    kiln_close(context);
}

static void ship_sub(void) {
    rig_open_with((kiln_options){.device = "sm_90", .cache_dir = "shipped"}, "sub", F32_ONLY);
    assert_ok(kiln_precompile(rig.op, NULL, NULL));
}

void prepare_routes(void) {
    static const char narrow[] =
        "\x36\0\0\0\0\0\0\0"
        "{\"n\":{\"dtype\":\"I8\",\"shape\":[2],\"data_offsets\":[0,2]}} \1\2";
    gpu->l2_bytes = 256; /* timing makes enough copies to overflow it */
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_CUBINS", "1", 1);
    in_child(ship_sub);
    setenv("KILN_CACHE_PATH", "absent:shipped", 1);
    save("narrow.safetensors", narrow, sizeof narrow - 1);
    save_json("base.json",
              "{'kiln': 1, 'extends': 'add', 'let': [{'name': 't', 'expr': 'a * 2.5'}], "
              "'outputs': [{'name': 'out', 'expr': 'gelu(t) + b'}]}");
    save_json("own.h", "#pragma once\n#include <stdint.h>");
    save_json(
        "own.json",
        "{'kiln': 1, 'family': 'custom', 'code': ['#include <own.h>', '__global__ void k();'],"
        " 'entry': 'k', 'inputs': [{'name': 'x', 'shape': ['n'], 'strides': ['step']}],"
        " 'outputs': [{'name': 'out'}], 'scratch': [{'name': 's', 'shape': ['n']}],"
        " 'arguments': ['out', 'x', 'n'], 'tile': {'threads': 64}, 'reference': 'abs',"
        " 'launch': {'grid': [1], 'block': ['threads']}}");
    save_json("top.json", "{'extends': 'base.json', 'tune': {'size': [1024]}, 'workloads': [" PAIR
                          "], 'tuned': [{'arch': 'sm_90', 'gpu': 'Fake GPU 0', 'workload': " PAIR
                          ", 'tile': {'size': 512}}]}");
    assert_int_equal(mkdir("cache", 0700) | symlink("target.npy", "cache/link.npy"), 0);
    add_builtins();
}

static void delete_entry(void *user, const kiln_cache_entry *entry) {
    (void)user;
    assert_int_equal(entry->state, KILN_ENTRY_WHOLE);
    assert_int_equal(unlink(entry->path), 0);
}

travelogue take_tour(const route *way, void (*around)(bool starting)) {
    tour on = {.way = way};
    error_set("%s", "");
    setenv("KILN_RECORD", way->walk == record ? "calls" : "", 1);
    around(true);
    on.log.status = way->walk(&on);
    on.log.message = error_copy();
    kiln_file_close(on.file);
    kiln_graph_free(on.context, on.graph);
    kiln_free(on.context, on.memory);
    kiln_event_free(on.context, on.event);
    kiln_stream_free(on.context, on.stream);
    kiln_plan_free(on.steps);
    kiln_workload_free(on.shapes);
    kiln_op_free(on.op);
    kiln_close(on.context);
    around(false);
    assert_ok(kiln_cache_visit("cache", delete_entry, NULL));
    glob_t recorded = {0};
    glob("calls/*", 0, NULL, &recorded);
    for (size_t i = 0; i < recorded.gl_pathc; i++) unlink(recorded.gl_pathv[i]);
    globfree(&recorded);
    return on.log;
}
