/* Compiling in the background, and what may happen to a process while a kernel compiles. */
#include "rig.h"

#include "jit/entry.h"
#include "jit/nvrtc.h"
#include "spec/spec.h"

#include <dirent.h>
#include <link.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum { ROUNDS = 200, LARGE = 1 << 20 };

#define IN_BACKGROUND ((kiln_options){.background = 1})

/* No source with this text compiles until `release_compiles`. */
static void hold_compiles(const char *text) {
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_WAITS_ON", text, 1);
    save("gate", "", 0);
}

static void release_compiles(void) { assert_int_equal(unlink("gate"), 0); }

static bool ran(const char *kernel) { return strstr(gpu->latest.kernel, kernel) != NULL; }

static void *release_soon(void *unused) {
    usleep(50000);
    unlink("gate");
    return unused;
}

static pthread_t start(void *(*work)(void *)) {
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, work, NULL), 0);
    return thread;
}

static void a_stand_in_runs_until_the_right_kernel_is_there(void **state) {
    (void)state;
    hold_compiles("elementwise_stream");
    rig_open_with(IN_BACKGROUND, "add", F32_ONLY);
    for (uint64_t count = 1; count <= 3; count++) {
        assert_ok(launch_add(LARGE, NULL));
        assert_true(ran("general"));
        assert_int_equal(rig_counts().stand_ins, count);
    }
    release_compiles();
    assert_ok(kiln_wait_for_compiles(rig.context));
    assert_ok(launch_add(LARGE, NULL));
    assert_true(ran("stream"));
    assert_int_equal(rig_counts().compiles, 2);
    assert_int_equal(rig_counts().stand_ins, 3);
    assert_int_equal(rig_counts().fallbacks + (uint64_t)rig.warnings, 0);

    rig_open_with(IN_BACKGROUND, "add", F32_ONLY); /* the cache now has it */
    assert_ok(launch_add(LARGE, NULL));
    assert_true(ran("stream"));
}

static kiln_status launch_linear(int64_t m, int64_t n) {
    text shapes = {0};
    text_format(&shapes, "{'shapes': {'x': [%d, 1024], 'weight': [%d, 1024]}}", (int)m, (int)n);
    const kiln_status status = launch_json(text_string(&shapes), 0, NULL);
    text_free(&shapes);
    return status;
}

static void no_launch_after_the_first_waits_for_scratch_memory(void **state) {
    (void)state;
    use_fake_nvrtc();
    rig_open_with(IN_BACKGROUND, "sum", BF16_ONLY);
    assert_ok(launch_json("{'shapes': {'x': [4, 8]}}", 0, NULL));
    assert_int_equal(gpu->scratch_allocations, 1);
    const int launches = gpu->launches;
    for (int turn = 0; turn < 2; turn++) {
        assert_ok(launch_json("{'shapes': {'x': [2, 4000000]}}", 0, NULL));
        assert_ok(kiln_wait_for_compiles(rig.context));
    }
    assert_true(gpu->launches > launches + 2); /* its rows were split */
    assert_int_equal(gpu->scratch_allocations, 1);
}

static void no_launch_after_the_first_waits_for_a_compile(void **state) {
    (void)state;
    /* Only a launch that needs a stand-in asks for the fallback tile, and an unheld compile could
     * end before the launch looks. */
    hold_compiles("matmul_wgmma");
    setenv("KILN_BACKGROUND", "1", 1);
    rig_open_with((kiln_options){0}, "linear", BF16_ONLY);
    assert_ok(launch_linear(2048, 2048));
    assert_true(ran("cores"));
    release_compiles();
    assert_ok(kiln_wait_for_compiles(rig.context));
    hold_compiles("__global__"); /* a launch that waited would now hang */
    int64_t shapes[ROUNDS][2];
    for (int i = 0; i < ROUNDS; i++) {
        shapes[i][0] = draw(17, 4096), shapes[i][1] = 8 * draw(4, 512);
        assert_ok(launch_linear(shapes[i][0], shapes[i][1]));
        assert_false(ran("cores")); /* the fallback tile is at hand */
    }
    const uint64_t stand_ins = rig_counts().stand_ins;
    assert_true(stand_ins > ROUNDS / 2);
    release_compiles();
    assert_ok(kiln_wait_for_compiles(rig.context));
    for (int i = 0; i < ROUNDS; i++) assert_ok(launch_linear(shapes[i][0], shapes[i][1]));
    assert_int_equal(rig_counts().stand_ins, stand_ins);
}

static void graphs_prepares_and_strict_contexts_get_the_right_kernel(void **state) {
    (void)state;
    enum { CAPTURED, PREPARED, STRICT, INVARIANT, END };
    for (int way = 0; way < END; way++) {
        hold_compiles("elementwise_stream");
        rig_open_with((kiln_options){.cache_dir = "", .background = 1, .strict = way == STRICT},
                      "add",
                      way == INVARIANT ? "{'dtypes': ['f32'], 'batch_invariant': true}" : F32_ONLY);
        kiln_stream stream;
        kiln_graph graph = NULL;
        assert_ok(kiln_stream_create(rig.context, &stream));
        if (way <= PREPARED) assert_ok(launch_add(LARGE, stream));
        const pthread_t releaser = start(release_soon);
        if (way == CAPTURED) assert_ok(kiln_capture_begin(rig.context, stream));
        if (way == PREPARED)
            assert_ok(prepare_json("{'shapes': {'a': [1048576], 'b': [1048576]}}"));
        assert_ok(launch_add(LARGE, stream));
        if (way == CAPTURED) assert_ok(kiln_capture_end(rig.context, stream, &graph));
        if (way == CAPTURED) assert_ok(kiln_graph_launch(rig.context, graph, stream));
        if (!ran("stream")) fail_msg("way %d ran %s", way, gpu->latest.kernel);
        assert_int_equal(rig_counts().stand_ins, way <= PREPARED);
        pthread_join(releaser, NULL);
        kiln_graph_free(rig.context, graph);
        kiln_stream_free(rig.context, stream);
        rig_close();
    }
}

static void a_compile_that_fails_is_reported_by_a_later_launch(void **state) {
    (void)state;
    hold_compiles("elementwise_stream");
    setenv("FAKE_NVRTC_REJECTS", "elementwise_stream", 1);
    rig_open_with(IN_BACKGROUND, "add", F32_ONLY);
    assert_ok(launch_add(LARGE, NULL));
    release_compiles();
    assert_ok(kiln_wait_for_compiles(rig.context));
    assert_refused(launch_add(LARGE, NULL), KILN_ERROR_COMPILE, "the fake rejects this");
}

static void *launch_large(void *unused) {
    return launch_add(LARGE, NULL) == KILN_OK ? unused : &rig;
}

static void assert_succeeds(pthread_t thread) {
    void *failed;
    pthread_join(thread, &failed);
    assert_null(failed);
}

static void a_compile_delays_only_the_launches_that_need_it(void **state) {
    (void)state;
    hold_compiles("elementwise_stream");
    rig_open();
    const pthread_t first = start(launch_large), second = start(launch_large);
    usleep(50000);
    add_call transposed = contiguous_call(2, (int64_t[]){1024, 1024});
    transposed.a.strides[0] = 1, transposed.a.strides[1] = 1024;
    assert_ok(launch_call(rig.op, &transposed, NULL)); /* which compiles a kernel of its own */
    assert_int_equal(gpu->launches, 1);
    release_compiles();
    assert_succeeds(first);
    assert_succeeds(second);
    assert_int_equal(rig_counts().compiles, 2);
}

static void run_on_small_stack(void *(*work)(void *)) {
    enum { STACK = 64 << 10, HARNESS = 64 << 10 /* its thread-local variables lie there too */ };
#ifdef __SANITIZE_ADDRESS__
    skip(); /* its frames are several times larger */
#endif
    pthread_t thread;
    pthread_attr_t small;
    pthread_attr_init(&small);
    assert_int_equal(pthread_attr_setstacksize(&small, STACK + HARNESS), 0);
    assert_int_equal(pthread_create(&thread, &small, work, NULL), 0);
    assert_succeeds(thread);
}

static void a_first_launch_fits_a_stack_of_64_kib(void **state) {
    (void)state;
    if (!nvrtc_open(0)->version) skip();
    rig_open();
    run_on_small_stack(launch_large);
}

static const kiln_arg *typical_args;
static size_t typical_count;

static void *launch_typical(void *unused) {
    static kiln_arg args[MAX_OPERANDS];
    static kiln_tensor tensors[MAX_OPERANDS];
    for (size_t i = 0; i < typical_count; i++) {
        args[i] = typical_args[i];
        if (!args[i].tensor) continue;
        tensors[i] = *args[i].tensor;
        tensors[i].data = (void *)((i + 1) * A_ADDRESS);
        args[i].tensor = &tensors[i];
    }
    return kiln_launch(rig.op, args, typical_count, NULL) == KILN_OK ? unused : &rig;
}

static void so_does_every_planner(void **state) {
    (void)state;
    use_fake_nvrtc();
    for (size_t i = 0; kiln_builtin_name(i); i++) {
        kiln_workload *typical;
        rig_open_with(IN_BACKGROUND, kiln_builtin_name(i), NULL);
        assert_ok(kiln_op_workload(rig.op, 0, KILN_NO_DTYPE, &typical));
        typical_args = kiln_workload_args(typical, &typical_count);
        run_on_small_stack(launch_typical);
        kiln_workload_free(typical);
    }
}

static int compile_within_the_loader(struct dl_phdr_info *library, size_t size, void *user) {
    (void)library, (void)size, (void)user;
    return launch_add(LARGE, NULL) == KILN_OK ? 1 : -1;
}

/* As in a library's constructor, no other thread can open a library meanwhile. */
static void a_thread_that_holds_the_loaders_lock_can_compile(void **state) {
    (void)state;
    use_fake_nvrtc();
    rig_open();
    assert_int_equal(dl_iterate_phdr(compile_within_the_loader, NULL), 1);
}

static void a_plan_shows_the_fallback_that_would_run(void **state) {
    (void)state;
    precompile_elsewhere("sm_90", F32_ONLY);
    use_no_nvrtc();
    rig_open();
    add_call call = contiguous_call(4, (int64_t[]){30, 50, 70, 90});
    for (int axis = 0; axis < 4; axis++) call.a.strides[axis] *= 5 - axis;
    const kiln_arg args[] = {KILN_TENSOR("a", &call.a), KILN_TENSOR("b", &call.b),
                             KILN_TENSOR("out", &call.out)};
    kiln_plan *steps;
    kiln_step_info step = {.size = sizeof step};
    assert_ok(kiln_plan_create(rig.op, args, COUNT_OF(args), &steps));
    assert_ok(kiln_plan_step(steps, 0, &step));
    assert_string_equal(step.kernel, "general");
    kiln_plan_free(steps);
}

static void an_op_and_its_context_may_end_during_a_compile(void **state) {
    (void)state;
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_DELAY", "1000", 1);
    for (int round = 0; round < ROUNDS; round++) {
        rig_open_with((kiln_options){.cache_dir = "", .background = 1}, "add", F32_ONLY);
        assert_ok(launch_add(LARGE, NULL));
        assert_ok(launch_unusual());
        usleep((useconds_t)draw(0, 2000));
        kiln_op_free(rig.op);
        rig.op = NULL;
        usleep((useconds_t)draw(0, 1) * 1000);
        rig_close();
        assert_int_equal(gpu->objects, 0);
    }
}

/* ---- Exit and fork: a few rounds on the real NVRTC, and all of them on the fake ---- */

static useconds_t head_start;
static atomic_bool stopping;

static kiln_status compile_add(int threads, const char *cache_dir) {
    const kiln_options options = {
        .size = sizeof options, .device = "sm_90", .cache_dir = cache_dir};
    const add_call call = contiguous_call(1, (int64_t[]){LARGE});
    const kiln_arg args[] = {KILN_TENSOR("a", &call.a), KILN_TENSOR("b", &call.b),
                             KILN_TENSOR("out", &call.out)};
    kiln_context *context;
    kiln_op *op = NULL;
    TRY(kiln_open(&options, &context));
    text tile = {0};
    text_format(&tile, "{\"tile\": {\"threads\": %d}}", threads);
    kiln_status status = kiln_op_load(context, "add", text_string(&tile), &op);
    if (status == KILN_OK) status = kiln_prepare(op, args, COUNT_OF(args), NULL);
    text_free(&tile);
    kiln_op_free(op);
    kiln_close(context);
    return status;
}

static void *keep_compiling(void *unused) {
    while (!stopping)
        if (compile_add(128, "") != KILN_OK) return &rig;
    return unused;
}

static void *fill_cache(void *unused) {
    for (int threads = 32; threads <= 256; threads *= 2) (void)compile_add(threads, "cache");
    return unused;
}

static bool exits_midway;

/* LeakSanitizer asks this. It would take what the C library keeps for a thread that is just ending
 * for a leak. */
// NOLINTNEXTLINE(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __lsan_is_turned_off(void) { return exits_midway; }

static void exit_midway(void) {
    exits_midway = true;
    pthread_detach(start(fill_cache));
    usleep(head_start);
    exit(EXIT_SUCCESS);
}

/* Checks each entry of the cache, and deletes it. */
static void take_whole_entries(void) {
    DIR *folder = opendir("cache");
    for (const struct dirent *file; folder && (file = readdir(folder));) {
        cache_key key;
        kernel_image image;
        if (!entry_parse_name(file->d_name, &key)) continue;
        text path = {0};
        text_format(&path, "cache/%s", file->d_name);
        text content = load(text_string(&path));
        assert_null(entry_decode(content.data, content.length, &key, &image));
        unlink(text_string(&path));
        text_free(&content);
        text_free(&path);
    }
    if (folder) closedir(folder);
}

static bool is_real;

static int count_rounds(void) { return is_real && !getenv("KILN_TEST_FULL") ? 4 : ROUNDS; }

static void exit_at_random(void) {
    for (int round = 0; round < count_rounds(); round++) {
        head_start = (useconds_t)draw(0, is_real && round % 2 ? 300000 : 8000);
        in_child(exit_midway);
        take_whole_entries();
    }
}

static void compile_or_say_why_not(void) {
    if (compile_add(64, "") != KILN_OK)
        assert_contains(kiln_last_error(), "forked while another thread was using NVRTC");
}

static void fork_at_random(void) {
#ifdef __SANITIZE_ADDRESS__
    skip(); /* a child can inherit its allocator's locks, held */
#endif
    const pthread_t compiler = start(keep_compiling);
    for (int round = 0; round < count_rounds(); round++) {
        usleep((useconds_t)draw(0, is_real ? 100000 : 3000));
        in_child(compile_or_say_why_not);
    }
    stopping = true;
    assert_succeeds(compiler);
}

static void a_process_may_exit_or_fork_during_a_compile(void **state) {
    (void)state;
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_DELAY", "2000", 1);
    exit_at_random();
    fork_at_random();
}

static void need_nvrtc(void) { exit(nvrtc_open(0)->version ? EXIT_SUCCESS : EXIT_SKIPPED); }

static void it_may_with_the_real_nvrtc_too(void **state) {
    (void)state;
    int found = 0;
    waitpid(start_child(need_nvrtc), &found, 0);
    if (found != 0) skip();
    is_real = true;
    exit_at_random();
    fork_at_random();
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stand_in_runs_until_the_right_kernel_is_there),
        cmocka_unit_test(no_launch_after_the_first_waits_for_a_compile),
        cmocka_unit_test(no_launch_after_the_first_waits_for_scratch_memory),
        cmocka_unit_test(graphs_prepares_and_strict_contexts_get_the_right_kernel),
        cmocka_unit_test(a_compile_that_fails_is_reported_by_a_later_launch),
        cmocka_unit_test(a_compile_delays_only_the_launches_that_need_it),
        cmocka_unit_test(a_first_launch_fits_a_stack_of_64_kib),
        cmocka_unit_test(so_does_every_planner),
        cmocka_unit_test(a_thread_that_holds_the_loaders_lock_can_compile),
        cmocka_unit_test(a_plan_shows_the_fallback_that_would_run),
        cmocka_unit_test(an_op_and_its_context_may_end_during_a_compile),
        cmocka_unit_test(a_process_may_exit_or_fork_during_a_compile),
        cmocka_unit_test(it_may_with_the_real_nvrtc_too),
    };
    return run_on_fake_driver(tests, COUNT_OF(tests));
}
