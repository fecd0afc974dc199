/* Times what is too short to time from Python, and prints microseconds as JSON.
 *
 *     jit-timer cached CACHE
 *         The median from kiln_op_load in a fresh context to the end of the first launch.
 *     jit-timer launch CACHE SPEC OVERRIDES < WORKLOADS
 *         The host's median for each kernel launched: by a bare cuLaunchKernel, by kiln_launch of
 *         the first workload, and by kiln_launch of each other one in turn. Give more workloads,
 *         one a line, than kiln remembers choices, so that each is a new shape.
 *     jit-timer stall CACHE SPEC OVERRIDES < WORKLOADS
 *         The longest kiln_launch after the first, while kernels compile in the background. It
 *         launches the workloads pass after pass, until a pass has needed no stand-in.
 *     jit-timer job CACHE SPEC OVERRIDES < WORKLOADS
 *         The median time to launch all the workloads and wait for them. None may fall back.
 */
#include <kiln/kiln.h>

#include <cuda.h>
#include <dlfcn.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    ELEMENTS = 256,
    BATCH = 64, /* far fewer than the driver's queue holds, so that none waits for the GPU */
    BATCHES = 201,
    FRESH_CONTEXTS = 21,
    MOST_CALLS = 4096,
    MOST_OPERANDS = 16,
    SECOND_PLACE = 4096, /* launches take turns at two addresses, this many bytes apart */
    EXIT_USAGE = 2,
    EXIT_WRONG_RESULT = 3
};

/* What kiln's add does to these arguments: out[i] = a[i] + b[i] for i < count, in one block. */
static const char bare_ptx[] =
    ".version 7.0\n.target sm_75\n.address_size 64\n"
    ".visible .entry bare(.param .u64 a, .param .u64 b, .param .u64 out, .param .u32 count) {\n"
    "  .reg .pred past; .reg .u32 i, n; .reg .u64 offset, at; .reg .f32 x, y;\n"
    "  mov.u32 i, %tid.x; ld.param.u32 n, [count]; setp.ge.u32 past, i, n; @past ret;\n"
    "  mul.wide.u32 offset, i, 4;\n"
    "  ld.param.u64 at, [a]; add.u64 at, at, offset; ld.f32 x, [at];\n"
    "  ld.param.u64 at, [b]; add.u64 at, at, offset; ld.f32 y, [at];\n"
    "  add.f32 x, x, y;\n"
    "  ld.param.u64 at, [out]; add.u64 at, at, offset; st.f32 [at], x;\n"
    "  ret;\n"
    "}\n";

typedef struct {
    kiln_tensor tensors[MOST_OPERANDS];
    kiln_arg args[MOST_OPERANDS];
    size_t count, kernels;
} call;

typedef struct {
    kiln_options options;
    kiln_context *kiln;
    kiln_stream stream;
    kiln_tensor a, b, out;
    __typeof__(&cuLaunchKernel) launch_kernel;
    CUfunction bare;

    kiln_op *op;
    char *buffers[MOST_OPERANDS];
    call calls[MOST_CALLS];
    size_t call_count, next_call;
} rig;

_Noreturn static void quit(int status, const char *what, const char *why) {
    fprintf(stderr, "jit-timer: %s: %s\n", what, why);
    exit(status);
}

static void check(kiln_status status) {
    if (status != KILN_OK) quit(EXIT_FAILURE, kiln_status_name(status), kiln_last_error());
}

static void check_driver(CUresult result, const char *name) {
    if (result == CUDA_SUCCESS) return;
    char why[32];
    snprintf(why, sizeof why, "driver error %d", (int)result);
    quit(EXIT_FAILURE, name, why);
}

static void *driver_symbol(const char *name) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *symbol = driver ? dlsym(driver, name) : NULL;
    if (!symbol) quit(EXIT_FAILURE, name, dlerror());
    return symbol;
}

#define DRIVER_FUNCTION(name) ((__typeof__(&(name)))driver_symbol(#name))
#define DRIVER_CALL(name, ...) check_driver(DRIVER_FUNCTION(name)(__VA_ARGS__), #name)

static double now_microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static int compare_times(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double median(double *times, size_t count) {
    qsort(times, count, sizeof *times, compare_times);
    return times[count / 2];
}

/* Element i is i * step. */
static void make_ramp(const rig *r, kiln_tensor *tensor, float step) {
    float values[ELEMENTS];
    for (int i = 0; i < ELEMENTS; i++) values[i] = (float)i * step;
    check(kiln_tensor_init(tensor, NULL, KILN_F32, 1, (const int64_t[]){ELEMENTS}));
    check(kiln_alloc(r->kiln, sizeof values, &tensor->data));
    check(kiln_copy(r->kiln, tensor->data, values, sizeof values, r->stream));
    check(kiln_synchronize(r->kiln, r->stream));
}

/* Also spoils the sum, so that whoever comes next has to write it again. */
static void require_sum(const rig *r, const char *contender) {
    float sum[ELEMENTS];
    check(kiln_copy(r->kiln, sum, r->out.data, sizeof sum, r->stream));
    check(kiln_fill(r->kiln, r->out.data, 0xff, sizeof sum, r->stream));
    check(kiln_synchronize(r->kiln, r->stream));
    for (int i = 0; i < ELEMENTS; i++)
        if (sum[i] != (float)i * 3) quit(EXIT_WRONG_RESULT, contender, "the sum is wrong");
}

static void set_up(rig *r, const char *cache_dir, int background) {
    r->options = (kiln_options){.size = sizeof r->options,
                                .cache_dir = cache_dir,
                                .strict = !background,
                                .background = background};
    check(kiln_open(&r->options, &r->kiln));
    check(kiln_stream_create(r->kiln, &r->stream));
    make_ramp(r, &r->a, 1);
    make_ramp(r, &r->b, 2);
    make_ramp(r, &r->out, -1);

    /* Current from now on, as it is in any program that uses CUDA. */
    CUdevice device;
    CUcontext primary;
    DRIVER_CALL(cuDeviceGet, &device, 0);
    DRIVER_CALL(cuDevicePrimaryCtxRetain, &primary, device);
    DRIVER_CALL(cuCtxSetCurrent, primary);
}

/* Raises `bytes` to what its tensors need. They are dense. */
static void add_call(rig *r, const char *json, size_t *bytes) {
    kiln_workload *shapes;
    kiln_plan *plan;
    call *added = &r->calls[r->call_count++];
    check(kiln_workload_parse(r->op, json, &shapes));
    const kiln_arg *args = kiln_workload_args(shapes, &added->count);
    if (added->count > MOST_OPERANDS) quit(EXIT_USAGE, json, "it has too many operands");
    if (!r->options.background) check(kiln_prepare(r->op, args, added->count, NULL));
    check(kiln_plan_create(r->op, args, added->count, &plan));
    added->kernels = kiln_plan_steps(plan);
    for (size_t i = 0; i < added->count; i++) {
        added->args[i] = args[i];
        if (!args[i].tensor) continue;
        added->tensors[i] = *args[i].tensor;
        added->args[i].tensor = &added->tensors[i];
        if (kiln_tensor_bytes(args[i].tensor) > bytes[i])
            bytes[i] = kiln_tensor_bytes(args[i].tensor);
    }
    kiln_plan_free(plan);
    kiln_workload_free(shapes);
}

static void read_calls(rig *r, const char *spec, const char *overrides) {
    check(kiln_op_load(r->kiln, spec, overrides, &r->op));
    size_t bytes[MOST_OPERANDS] = {0};
    char line[1024];
    while (r->call_count < MOST_CALLS && fgets(line, sizeof line, stdin)) add_call(r, line, bytes);
    if (r->call_count < 2) quit(EXIT_USAGE, "standard input", "want at least two workloads");
    for (size_t i = 0; i < MOST_OPERANDS; i++) {
        check(kiln_alloc(r->kiln, bytes[i] + SECOND_PLACE, (void **)&r->buffers[i]));
        check(kiln_fill(r->kiln, r->buffers[i], 0, bytes[i] + SECOND_PLACE, r->stream));
    }
}

static size_t launch_call(const rig *r, call *which, size_t turn) {
    for (size_t i = 0; i < which->count; i++)
        which->tensors[i].data = r->buffers[i] + turn % 2 * SECOND_PLACE;
    check(kiln_launch(r->op, which->args, which->count, r->stream));
    return which->kernels;
}

/* Each launches once, and says how many kernels that was. */

static size_t launch_bare(rig *r, size_t turn) {
    unsigned count = ELEMENTS;
    void *parameters[] = {&r->a.data, &r->b.data, &r->out.data, &count};
    (void)turn;
    check_driver(r->launch_kernel(r->bare, 1, 1, 1, ELEMENTS, 1, 1, 0, r->stream, parameters, NULL),
                 "cuLaunchKernel");
    return 1;
}

static size_t launch_warm(rig *r, size_t turn) { return launch_call(r, r->calls, turn); }

static size_t launch_new(rig *r, size_t turn) {
    return launch_call(r, &r->calls[1 + r->next_call++ % (r->call_count - 1)], turn);
}

static void time_launches(rig *r) {
    enum { CONTENDERS = 3 };
    static size_t (*const launchers[CONTENDERS])(rig *, size_t) = {launch_bare, launch_warm,
                                                                   launch_new};
    CUmodule module;
    DRIVER_CALL(cuModuleLoadData, &module, bare_ptx);
    DRIVER_CALL(cuModuleGetFunction, &r->bare, module, "bare");
    r->launch_kernel = DRIVER_FUNCTION(cuLaunchKernel);

    double times[CONTENDERS][BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        for (int place = 0; place < CONTENDERS; place++) {
            const int contender = (batch + place) % CONTENDERS;
            size_t kernels = 0;
            const double start = now_microseconds();
            for (size_t i = 0; i < BATCH; i++) kernels += launchers[contender](r, i);
            times[contender][batch] = (now_microseconds() - start) / (double)kernels;
            check(kiln_synchronize(r->kiln, r->stream));
        }
    }
    require_sum(r, "the bare kernel");
    printf("{\"bare\": %.4f, \"warm\": %.4f, \"new\": %.4f}\n", median(times[0], BATCHES),
           median(times[1], BATCHES), median(times[2], BATCHES));
}

static kiln_context_info describe(kiln_context *context) {
    kiln_context_info info = {.size = sizeof info};
    check(kiln_context_describe(context, &info));
    return info;
}

static void time_stalls(rig *r) {
    double longest = 0;
    uint64_t stand_ins;
    launch_call(r, r->calls, 0);
    do {
        stand_ins = describe(r->kiln).stand_ins;
        for (size_t i = 1; i < r->call_count; i++) {
            check(kiln_synchronize(r->kiln, r->stream));
            const double start = now_microseconds();
            launch_call(r, &r->calls[i], 0);
            const double took = now_microseconds() - start;
            if (took > longest) longest = took;
        }
    } while (describe(r->kiln).stand_ins > stand_ins);
    check(kiln_synchronize(r->kiln, r->stream));
    printf("{\"longest\": %.1f, \"stand_ins\": %" PRIu64 "}\n", longest, stand_ins);
}

static void time_job(rig *r) {
    double times[BATCHES];
    for (int batch = 0; batch < BATCHES; batch++) {
        const double start = now_microseconds();
        for (size_t i = 0; i < r->call_count; i++) launch_call(r, &r->calls[i], 0);
        check(kiln_synchronize(r->kiln, r->stream));
        times[batch] = now_microseconds() - start;
    }
    printf("{\"job\": %.1f}\n", median(times, BATCHES));
}

/* The first lap leaves the kernel in the cache folder, and does not count. */
static void time_cached(rig *r) {
    const kiln_arg args[] = {KILN_TENSOR("a", &r->a), KILN_TENSOR("b", &r->b),
                             KILN_TENSOR("out", &r->out)};
    double times[1 + FRESH_CONTEXTS];
    for (int lap = 0; lap <= FRESH_CONTEXTS; lap++) {
        kiln_context *fresh;
        kiln_op *add;
        check(kiln_open(&r->options, &fresh));
        const double start = now_microseconds();
        check(kiln_op_load(fresh, "add", NULL, &add));
        check(kiln_launch(add, args, 3, r->stream));
        check(kiln_synchronize(fresh, r->stream));
        times[lap] = now_microseconds() - start;

        const kiln_context_info info = describe(fresh);
        if (lap > 0 && (info.compiles || !info.cache_hits))
            quit(EXIT_FAILURE, r->options.cache_dir, "the kernel did not come from this cache");
        require_sum(r, "the cached kernel");
        kiln_op_free(add);
        kiln_close(fresh);
    }
    printf("{\"kiln\": %.4f}\n", median(times + 1, FRESH_CONTEXTS));
}

int main(int argc, char **argv) {
    static rig r;
    const int cached = argc == 3 && strcmp(argv[1], "cached") == 0;
    const int stall = argc == 5 && strcmp(argv[1], "stall") == 0;
    const int job = argc == 5 && strcmp(argv[1], "job") == 0;
    if (!cached && !stall && !job && (argc != 5 || strcmp(argv[1], "launch") != 0))
        quit(EXIT_USAGE, "usage",
             "jit-timer cached CACHE | (launch | stall | job) CACHE SPEC OVERRIDES < WORKLOADS");
    set_up(&r, argv[2], stall);
    if (!cached) read_calls(&r, argv[3], argv[4]);
    (cached ? time_cached : stall ? time_stalls : job ? time_job : time_launches)(&r);
    kiln_op_free(r.op);
    kiln_stream_free(r.kiln, r.stream);
    kiln_close(r.kiln);
    return EXIT_SUCCESS;
}
