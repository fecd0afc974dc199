/* Each allocation, each driver call and each NVRTC call of every route fails in turn. */
#include "heap.h"
#include "tours.h"

#include "device/driver.h"

#include <stdio.h>
#include <sys/mman.h>

static const route *way;
static int failing;
static bool for_good;
static heap_record heap;

#define DEMAND(condition, log)                                                                     \
    do {                                                                                           \
        if (!(condition))                                                                          \
            fail_msg("%s (%s), with number %d failing: not so: %s; got %s: %s", way->name,         \
                     way->spec, failing, #condition, kiln_status_name((log).status),               \
                     (log).message.text);                                                          \
    } while (0)

static void fail_allocations(bool starting) {
    if (starting)
        heap_watch(failing, for_good);
    else
        heap = heap_stop();
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    int total = 0;
    prepare_routes();
    for (size_t i = 0; (way = route_at(i)); i++) {
        failing = 0;
        const travelogue usual = take_tour(way, fail_allocations);
        const int count = heap.allocations;
        DEMAND(usual.status == KILN_OK && usual.warnings == 0 && count > 0, usual);
        for (int turn = 0; turn < 2 * count; turn++) {
            failing = 1 + turn / 2;
            for_good = turn % 2;
            if (for_good && failing % 4 && !getenv("KILN_TEST_FULL")) continue;
            const travelogue log = take_tour(way, fail_allocations);
            if (log.status == KILN_OK)
                DEMAND(log.digest == usual.digest, log);
            else
                DEMAND(log.status == KILN_ERROR_MEMORY &&
                           strstr(log.message.text, "out of host memory"),
                       log);
            DEMAND(heap.leaks == 0 && gpu->objects == 0, log);
        }
        total += count;
    }
    print_message("%d allocations\n", total);
}

/* Each tour is in a child, which starts the driver afresh. This is what they tell their parent. */
static struct findings {
    travelogue usual;
    int calls;
    char failed[4096]; /* the names of the functions so far, each between spaces */
} * shared;

static void fail_driver_call(bool starting) {
    gpu->releases_fail = starting;
    gpu->failing_call = starting ? failing : 0;
    if (starting)
        heap_watch(0, false);
    else
        heap = heap_stop();
}

static void tour_as_usual(void) {
    shared->usual = take_tour(way, fail_driver_call);
    shared->calls = gpu->calls;
    assert_int_equal(shared->usual.status, KILN_OK);
}

static bool has_failed(const char *name) {
    char word[128];
    snprintf(word, sizeof word, " %s ", name);
    return strstr(shared->failed, word) != NULL;
}

static void tour_with_a_failure(void) {
    static const char *const entering[] = {"cuCtxGetCurrent", "cuCtxPushCurrent_v2",
                                           "cuThreadExchangeStreamCaptureMode", NULL};
    const travelogue log = take_tour(way, fail_driver_call);
    char said[128];
    snprintf(said, sizeof said, "%.*s failed", (int)strcspn(gpu->failed, "_"), gpu->failed);
    const bool while_freeing = log.warnings == 1 && strstr(log.warning.text, said);
    if (log.status != KILN_OK)
        DEMAND((log.status == KILN_ERROR_DRIVER || log.status == KILN_ERROR_NO_DEVICE) &&
                   strstr(log.message.text, said),
               log);
    else if (!while_freeing &&
             !log.forgives) /* a kernel that does not load has its PTX, or is compiled afresh */
        DEMAND(log.digest == shared->usual.digest && gpu->cubins_loaded + gpu->ptx_loaded > 0 &&
                   (strstr(said, "cuModuleLoadData") || strcmp(way->spec, "sub") == 0),
               log);
    /* Nothing can be freed by a thread that the driver keeps out of the context. */
    if (!while_freeing || name_index(gpu->failed, entering) < 0) DEMAND(gpu->objects == 0, log);
    /* The tuner asks whether a stream still works, which may be one whose capture it could not end.
     */
    DEMAND(heap.leaks == 0 &&
               (!gpu->misuse || (log.forgives && strcmp(gpu->misuse, "cuStreamSynchronize") == 0)),
           log);

    CUcontext current = NULL;
    DEMAND(driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS && !current, log);
    const size_t used = strlen(shared->failed);
    if (!has_failed(gpu->failed))
        snprintf(shared->failed + used, sizeof shared->failed - used, " %s ", gpu->failed);
}

static void any_driver_call_may_fail(void **state) {
    (void)state;
    int total = 0;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(shared, MAP_FAILED);
    prepare_routes();
    for (size_t i = 0; (way = route_at(i)); i++) {
        failing = 0;
        in_child(tour_as_usual);
#ifdef __SANITIZE_ADDRESS__
        if (shared->calls > 140) continue; /* a fork is dear here; the plain build takes these */
#endif
        for (failing = 1; failing <= shared->calls; failing++) in_child(tour_with_a_failure);
        total += shared->calls;
    }
    print_message("%d driver calls\n", total);

    /* kiln has a default for what these three would say. */
    static const char *const optional[] = {"cuDriverGetVersion", "cuGetErrorName",
                                           "cuGetErrorString", NULL};
#define NAME(name, suffix) #name suffix,
    static const char *const names[] = {DRIVER_FUNCTIONS(NAME)};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!has_failed(names[i]) && name_index(names[i], optional) < 0)
            fail_msg("no route calls %s: add one that does", names[i]);
}

static const struct nvrtc_case {
    const char *function;
    kiln_status status;
    const char *words;
} * nvrtc;

static void launch_with_a_failure(void) {
    setenv("FAKE_NVRTC_FAILING", nvrtc->function, 1);
    heap_watch(0, false);
    rig_open_with((kiln_options){.cache_dir = ""}, "add", NULL);
    assert_refused(launch_add(1000, NULL), nvrtc->status, nvrtc->words);
    rig_close();
    /* What is wrong with NVRTC is kept for the life of the process. */
    assert_int_equal(heap_stop().leaks, nvrtc->status == KILN_ERROR_COMPILE);
}

static void any_nvrtc_call_may_fail(void **state) {
    (void)state;
    static const struct nvrtc_case cases[] = {
        {"nvrtcVersion", KILN_ERROR_NO_KERNEL, FAKE_NVRTC},
        {"nvrtcGetNumSupportedArchs", KILN_ERROR_NO_KERNEL, FAKE_NVRTC},
        {"nvrtcGetSupportedArchs", KILN_ERROR_NO_KERNEL, FAKE_NVRTC},
        {"nvrtcCreateProgram", KILN_ERROR_COMPILE, "could not compile"},
        {"nvrtcCompileProgram", KILN_ERROR_COMPILE, "could not compile"},
        {"nvrtcGetProgramLogSize", KILN_OK, ""},
        {"nvrtcGetProgramLog", KILN_OK, ""},
        {"nvrtcGetPTXSize", KILN_ERROR_COMPILE, "could not compile"},
        {"nvrtcGetPTX", KILN_ERROR_COMPILE, "could not compile"},
        {"nvrtcGetCUBINSize", KILN_ERROR_COMPILE, "could not compile"},
        {"nvrtcGetCUBIN", KILN_ERROR_COMPILE, "could not compile"},
    };
    use_fake_nvrtc();
    for (nvrtc = cases; nvrtc < cases + COUNT_OF(cases); nvrtc++) in_child(launch_with_a_failure);
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(any_allocation_may_fail),
        cmocka_unit_test(any_driver_call_may_fail),
        cmocka_unit_test(any_nvrtc_call_may_fail),
    };
    return run_on_fake_driver(tests, COUNT_OF(tests));
}
