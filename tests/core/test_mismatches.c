/* Machines whose GPU, driver or NVRTC is broken, or is not that of the cache's builder. */
#include "rig.h"

#include "base/file.h"
#include "runtime/op.h"
#include "spec/workload.h"

#include <unistd.h>

static void a_broken_nvrtc_is_as_good_as_none_beside_a_filled_cache(void **state) {
    (void)state;
    precompile_on_fake_nvrtc("add", F32_ONLY);
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_BROKEN", "1", 1);
    rig_open();
    assert_ok(launch_unusual());
    assert_contains(gpu->latest.kernel, "general");
    assert_int_equal(rig_counts().fallbacks, 1);
    assert_int_equal(rig.warnings, 1);
    assert_contains(rig.warning, "failed to open libnvrtc-builtins");

    rig_open_with((kiln_options){.strict = 1}, "add", F32_ONLY);
    assert_refused(launch_unusual(), KILN_ERROR_COMPILE, "failed to open libnvrtc-builtins");
    assert_contains(kiln_last_error(), "kiln compile add");
}

static void a_kernel_that_a_sound_nvrtc_rejects_is_an_error_and_no_fallback(void **state) {
    (void)state;
    precompile_on_fake_nvrtc("add", F32_ONLY);
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_REJECTS", "elementwise_stream", 1);
    rig_open();
    assert_refused(launch_unusual(), KILN_ERROR_COMPILE, "the fake rejects this");
    assert_int_equal(gpu->launches, 0);
}

static void a_kernel_too_new_for_nvrtc_12_0_gives_way_to_an_older_gpus(void **state) {
    (void)state;
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_REJECTS", "st.async", 1);
    rig_open_with((kiln_options){.strict = 1}, "softmax", NULL);
    assert_ok(prepare_json("{'dtype': 'bf16', 'shapes': {'x': [512, 131072]}}"));
    assert_refused(kiln_precompile(rig.op, NULL, NULL), KILN_ERROR_NO_KERNEL, "needs 12.1");
}

/* The fake counts an image that cannot run on its GPU as a misuse. */
static void a_cache_serves_only_gpus_that_can_run_it(void **state) {
    (void)state;
    static const struct {
        const char *cache;
        int gpu, cubins, ptx;
        bool pdl;
    } cases[] = {
        {"sm_80", 75, 0, 0, false},  {"sm_80", 80, 1, 0, false}, {"sm_80", 89, 1, 0, false},
        {"sm_80", 90, 0, 1, false},  {"sm_90", 80, 0, 0, false}, {"sm_90", 89, 0, 0, false},
        {"sm_80", 120, 0, 1, false}, {"sm_90", 90, 1, 0, true},  {"sm_90", 100, 0, 1, true},
    };
    static const char *const archs[] = {"sm_80", "sm_90"};
    for (size_t i = 0; i < COUNT_OF(archs); i++) {
        setenv("KILN_CACHE_DIR", archs[i], 1);
        precompile_elsewhere(archs[i], F32_ONLY);
    }
    use_no_nvrtc();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gpu->arch = cases[i].gpu;
        gpu->cubins_loaded = gpu->ptx_loaded = 0;
        gpu->latest.pdl = false;
        rig_open_with((kiln_options){.cache_dir = cases[i].cache}, "add", F32_ONLY);
        if (cases[i].cubins + cases[i].ptx > 0)
            assert_ok(launch_add(1 << 20, NULL));
        else
            assert_refused(launch_add(1 << 20, NULL), KILN_ERROR_NO_KERNEL, "kiln compile");
        assert_int_equal(gpu->cubins_loaded, cases[i].cubins);
        assert_int_equal(gpu->ptx_loaded, cases[i].ptx);
        assert_int_equal(gpu->latest.pdl, cases[i].pdl);
        assert_int_equal(rig_counts().fallbacks, 0);
    }
}

static kiln_status launch_typical_call(void) {
    kiln_workload *typical;
    kiln_arg args[MAX_OPERANDS];
    assert_ok(kiln_op_workload(rig.op, 0, KILN_BF16, &typical));
    for (int i = 0; i < rig.op->spec->tensor_count; i++)
        typical->call.tensors[i].data = (void *)(A_ADDRESS * (uintptr_t)(i + 1));
    const size_t count = workload_arguments(&typical->call, rig.op->spec, args);
    const kiln_status status = kiln_launch(rig.op, args, count, NULL);
    kiln_workload_free(typical);
    return status;
}

/* No other GPU runs wgmma, not even from PTX. */
static void hoppers_cache_serves_a_newer_gpu_without_wgmma_and_no_older_one(void **state) {
    (void)state;
    static const struct {
        const char *spec;
        int gpu;
        bool served, wgmma;
    } cases[] = {
        {"linear", 90, true, true},   {"attention", 90, true, true},
        {"linear", 100, true, false}, {"attention", 100, true, false},
        {"linear", 80, false, false}, {"attention", 80, false, false},
    };
    precompile_on_fake_nvrtc("linear", BF16_ONLY);
    precompile_on_fake_nvrtc("attention", BF16_ONLY);
    use_no_nvrtc();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        gpu->arch = cases[i].gpu;
        gpu->launches = 0;
        gpu->latest = (fake_launch){0};
        rig_open_with((kiln_options){0}, cases[i].spec, BF16_ONLY);
        if (cases[i].served)
            assert_ok(launch_typical_call());
        else
            assert_refused(launch_typical_call(), KILN_ERROR_NO_KERNEL, "--arch sm_80");
        assert_int_equal(gpu->launches, cases[i].served);
        assert_int_equal(strstr(gpu->latest.kernel, "wgmma") != NULL, cases[i].wgmma);
        assert_null(strstr(gpu->latest.kernel, "general"));
    }
}

static void a_gpu_newer_than_nvrtc_runs_the_newest_ptx_it_knows(void **state) {
    (void)state;
    use_fake_nvrtc();
    gpu->arch = 120;
    rig_open();
    assert_ok(launch_add(1000, NULL));
    assert_int_equal(gpu->latest.arch, 90);
    assert_int_equal(rig_counts().fallbacks, 0);
}

static void either_image_will_do_when_the_driver_refuses_the_other(void **state) {
    (void)state;
    launch_elsewhere();
    for (int refuses_ptx = 0; refuses_ptx <= 1; refuses_ptx++) {
        gpu->refuses_ptx = refuses_ptx;
        gpu->refuses_cubins = !refuses_ptx;
        rig_open();
        assert_ok(launch_add(1000, NULL));
        assert_int_equal(rig_counts().compiles, 0);
        assert_int_equal(gpu->cubins_loaded, refuses_ptx);
        assert_int_equal(gpu->ptx_loaded, 1);
    }
}

static void launch_with_fake_nvrtc(void) {
    use_fake_nvrtc();
    launch_elsewhere();
}

static void a_driver_that_refuses_both_images_gets_both_versions_named(void **state) {
    (void)state;
    in_child(launch_with_fake_nvrtc);
    use_no_nvrtc();
    gpu->version = 12040;
    gpu->refuses_cubins = gpu->refuses_ptx = true;
    rig_open();
    assert_refused(launch_add(1000, NULL), KILN_ERROR_DRIVER, "CUDA 12.4");
    assert_contains(kiln_last_error(), "NVRTC 12.0");
    assert_contains(kiln_last_error(), "CUDA_ERROR_UNSUPPORTED_PTX_VERSION");
    assert_contains(kiln_last_error(), "cannot be compiled afresh");
}

static void an_entry_that_the_driver_refuses_is_compiled_afresh(void **state) {
    (void)state;
    in_child(launch_with_fake_nvrtc);
    gpu->refuses_ptx = true;
    for (uint64_t hits = 0; hits <= 1; hits++) {
        rig_open();
        assert_ok(launch_add(1000, NULL));
        assert_int_equal(rig_counts().cache_hits, hits);
        assert_int_equal(rig_counts().compiles, 1 - hits);
    }
}

static void a_broken_nvrtc_has_its_log_in_the_message(void **state) {
    (void)state;
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_BROKEN", "1", 1);
    rig_open();
    assert_refused(launch_add(1000, NULL), KILN_ERROR_COMPILE,
                   "failed to open libnvrtc-builtins.so.12.0");
    assert_contains(kiln_last_error(), FAKE_NVRTC);
    assert_int_equal(count_files("cache", NULL), 0);
    kiln_system_info system = {.size = sizeof system};
    assert_ok(kiln_system_describe(&system));
    assert_contains(system.nvrtc_problem, "failed to open libnvrtc-builtins.so.12.0");
}

static void a_named_library_that_is_not_nvrtc_ends_the_search(void **state) {
    (void)state;
    setenv("KILN_NVRTC", "libcuda.so.1", 1);
    rig_open();
    assert_refused(launch_add(1000, NULL), KILN_ERROR_NO_KERNEL, "not NVRTC 12 or later");
    assert_false(nvrtc_is_loaded());
}

static kiln_precompile_result precompile(void) {
    kiln_precompile_result result = {.size = sizeof result};
    rig_open_with((kiln_options){.device = "sm_80"}, "add", F32_ONLY);
    assert_ok(kiln_precompile(rig.op, NULL, &result));
    return result;
}

static void precompile_with_fake_nvrtc(void) {
    use_fake_nvrtc();
    assert_int_equal(precompile().driver_version, 12000);
}

static void precompiling_replaces_another_compilers_entries_and_needs_no_driver(void **state) {
    (void)state;
    in_child(precompile_with_fake_nvrtc);
    const kiln_precompile_result first = precompile(), second = precompile();
    assert_int_equal(first.compiled, first.kernels);
    assert_int_equal(count_files("cache", NULL), first.kernels);
    assert_true(first.driver_version > 12000);
    assert_int_equal(second.compiled, 0);
    assert_int_equal(second.kernels, first.kernels);
    assert_int_equal(gpu->calls, 0);
}

static int64_t compiler_of(const char *device) {
    rig_open_with((kiln_options){.device = device}, "add", F32_ONLY);
    kiln_precompile_result result = {.size = sizeof result};
    assert_ok(kiln_precompile(rig.op, NULL, &result));
    return result.driver_version / 1000;
}

static void each_context_gets_the_nvrtc_that_suits_its_driver(void **state) {
    (void)state;
    assert_ok(folder_make("toolkit/lib64"));
    assert_int_equal(symlink(FAKE_NVRTC, "toolkit/lib64/libnvrtc.so.12"), 0);
    setenv("CUDA_HOME", "toolkit", 1);
    unsetenv("KILN_NVRTC");
    gpu->version = 12040;
    if (compiler_of("sm_90") < 13) skip();
    assert_int_equal(compiler_of("cuda"), 12);
    assert_int_equal(compiler_of("sm_90"), 13);
}

static void a_full_gpu_is_no_reason_to_compile_a_cached_kernel(void **state) {
    (void)state;
    launch_elsewhere();
    rig_open();
    gpu->failing = "cuModuleLoadData";
    gpu->failure = CUDA_ERROR_OUT_OF_MEMORY;
    assert_refused(launch_add(1000, NULL), KILN_ERROR_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY");
    assert_false(nvrtc_is_loaded());
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_broken_nvrtc_is_as_good_as_none_beside_a_filled_cache),
        cmocka_unit_test(a_kernel_that_a_sound_nvrtc_rejects_is_an_error_and_no_fallback),
        cmocka_unit_test(a_kernel_too_new_for_nvrtc_12_0_gives_way_to_an_older_gpus),
        cmocka_unit_test(a_cache_serves_only_gpus_that_can_run_it),
        cmocka_unit_test(hoppers_cache_serves_a_newer_gpu_without_wgmma_and_no_older_one),
        cmocka_unit_test(a_gpu_newer_than_nvrtc_runs_the_newest_ptx_it_knows),
        cmocka_unit_test(either_image_will_do_when_the_driver_refuses_the_other),
        cmocka_unit_test(a_driver_that_refuses_both_images_gets_both_versions_named),
        cmocka_unit_test(an_entry_that_the_driver_refuses_is_compiled_afresh),
        cmocka_unit_test(a_broken_nvrtc_has_its_log_in_the_message),
        cmocka_unit_test(a_named_library_that_is_not_nvrtc_ends_the_search),
        cmocka_unit_test(precompiling_replaces_another_compilers_entries_and_needs_no_driver),
        cmocka_unit_test(each_context_gets_the_nvrtc_that_suits_its_driver),
        cmocka_unit_test(a_full_gpu_is_no_reason_to_compile_a_cached_kernel),
    };
    return run_on_fake_driver(tests, COUNT_OF(tests));
}
