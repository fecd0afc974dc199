/* Times what is too short to time from Python, and prints the median microseconds as JSON.
 *
 *     jit-timer launch CACHE   host time of a warm kiln_launch, and of a bare cuLaunchKernel
 *     jit-timer cached CACHE   from kiln_op_load in a fresh context to the end of the first launch
 */
#include <kiln/kiln.h>

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    ELEMENTS = 256,
    BATCH = 128, /* far fewer than the driver's queue holds, so that no launch waits for the GPU */
    BATCHES = 401,
    FRESH_CONTEXTS = 21,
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
    kiln_options options;
    kiln_context *kiln;
    kiln_stream stream;
    kiln_op *add;
    kiln_tensor a, b, out;
    kiln_arg args[3];
    __typeof__(&cuLaunchKernel) launch_kernel;
    CUfunction bare;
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

/* Leaves the kernel in the cache folder. */
static void set_up(rig *r, const char *cache_dir) {
    r->options = (kiln_options){.size = sizeof r->options, .cache_dir = cache_dir, .strict = 1};
    check(kiln_open(&r->options, &r->kiln));
    check(kiln_stream_create(r->kiln, &r->stream));
    make_ramp(r, &r->a, 1);
    make_ramp(r, &r->b, 2);
    make_ramp(r, &r->out, -1);
    r->args[0] = (kiln_arg)KILN_TENSOR("a", &r->a);
    r->args[1] = (kiln_arg)KILN_TENSOR("b", &r->b);
    r->args[2] = (kiln_arg)KILN_TENSOR("out", &r->out);

    /* Current from now on, as it is in any program that uses CUDA. */
    CUdevice device;
    CUcontext primary;
    DRIVER_CALL(cuDeviceGet, &device, 0);
    DRIVER_CALL(cuDevicePrimaryCtxRetain, &primary, device);
    DRIVER_CALL(cuCtxSetCurrent, primary);

    check(kiln_op_load(r->kiln, "add", NULL, &r->add));
    check(kiln_launch(r->add, r->args, 3, r->stream));
    require_sum(r, "kiln");
}

static void tear_down(rig *r) {
    kiln_op_free(r->add);
    for (int i = 0; i < 3; i++) kiln_free(r->kiln, r->args[i].tensor->data);
    kiln_stream_free(r->kiln, r->stream);
    kiln_close(r->kiln);
}

static void kiln_batch(rig *r) {
    for (int i = 0; i < BATCH; i++) check(kiln_launch(r->add, r->args, 3, r->stream));
}

static void bare_batch(rig *r) {
    unsigned count = ELEMENTS;
    void *parameters[] = {&r->a.data, &r->b.data, &r->out.data, &count};
    for (int i = 0; i < BATCH; i++)
        check_driver(
            r->launch_kernel(r->bare, 1, 1, 1, ELEMENTS, 1, 1, 0, r->stream, parameters, NULL),
            "cuLaunchKernel");
}

static void time_launches(rig *r) {
    CUmodule module;
    DRIVER_CALL(cuModuleLoadData, &module, bare_ptx);
    DRIVER_CALL(cuModuleGetFunction, &r->bare, module, "bare");
    r->launch_kernel = DRIVER_FUNCTION(cuLaunchKernel);

    struct {
        const char *name;
        void (*launch_batch)(rig *);
        double times[BATCHES];
    } contenders[] = {{"kiln", kiln_batch, {0}}, {"bare", bare_batch, {0}}};
    for (int batch = 0; batch < BATCHES; batch++) {
        for (int place = 0; place < 2; place++) {
            const int turn = (batch + place) % 2;
            const double start = now_microseconds();
            contenders[turn].launch_batch(r);
            contenders[turn].times[batch] = (now_microseconds() - start) / BATCH;
            require_sum(r, contenders[turn].name);
        }
    }
    printf("{\"kiln\": %.4f, \"bare\": %.4f}\n", median(contenders[0].times, BATCHES),
           median(contenders[1].times, BATCHES));
}

static void time_cached(rig *r) {
    double times[FRESH_CONTEXTS];
    for (int lap = 0; lap < FRESH_CONTEXTS; lap++) {
        kiln_context *fresh;
        kiln_op *add;
        check(kiln_open(&r->options, &fresh));
        const double start = now_microseconds();
        check(kiln_op_load(fresh, "add", NULL, &add));
        check(kiln_launch(add, r->args, 3, r->stream));
        check(kiln_synchronize(fresh, r->stream));
        times[lap] = now_microseconds() - start;

        kiln_context_info info = {.size = sizeof info};
        check(kiln_context_describe(fresh, &info));
        if (info.compiles || !info.cache_hits)
            quit(EXIT_FAILURE, r->options.cache_dir, "the kernel did not come from this cache");
        require_sum(r, "the cached kernel");
        kiln_op_free(add);
        kiln_close(fresh);
    }
    printf("{\"kiln\": %.4f}\n", median(times, FRESH_CONTEXTS));
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(rig *);
    } modes[] = {{"launch", time_launches}, {"cached", time_cached}};
    for (size_t i = 0; argc == 3 && i < sizeof modes / sizeof *modes; i++) {
        if (strcmp(argv[1], modes[i].name) != 0) continue;
        rig r = {0};
        set_up(&r, argv[2]);
        modes[i].run(&r);
        tear_down(&r);
        return EXIT_SUCCESS;
    }
    quit(EXIT_USAGE, "usage", "jit-timer launch|cached CACHE");
}
