/* A precompiled cache serves a machine that has no NVRTC. */
#include "rig.h"

#include "plan/sample.h"
#include "runtime/op.h"

#include <stdio.h>

static void launch_a_random_view(void) {
    const int rank = (int)draw(0, 5);
    int64_t shape[KILN_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) shape[axis] = draw(0, 3) ? draw(1, 9) : draw(64, 128);
    add_call call = contiguous_call(rank, shape);
    for (int axis = 0; axis < rank; axis++) {
        if (draw(0, 1)) call.a.strides[axis] = draw(-300, 300);
        if (draw(0, 3) == 0) call.b.shape[axis] = 1;
    }
    call.b.data = (float *)call.b.data + draw(0, 3);
    call.out.data = (float *)call.out.data + draw(0, 1);
    assert_ok(launch_call(rig.op, &call, NULL));
}

static void a_precompiled_cache_serves_every_call_without_nvrtc(void **state) {
    (void)state;
    precompile_elsewhere("sm_90", F32_ONLY);
    use_no_nvrtc();
    rig_open();
    assert_ok(launch_add(1 << 20, NULL));
    assert_null(strstr(gpu->latest.kernel, "general"));
    assert_int_equal(rig_counts().fallbacks + (uint64_t)rig.warnings, 0);

    for (uint64_t count = 1; count <= 2; count++) {
        assert_ok(launch_unusual());
        assert_contains(gpu->latest.kernel, "general");
        assert_int_equal(rig_counts().fallbacks, count);
    }
    assert_ok(launch_add((int64_t)3300 * 1000 * 1000, NULL));
    for (int i = 0; i < 2000; i++) launch_a_random_view();
    assert_int_equal(gpu->launches, 2004);
    assert_int_equal(rig.warnings, 1);
    assert_contains(rig.warning, "general kernel");
}

static void launch_linear(int64_t m, int64_t n, int64_t k) {
    kiln_tensor x, weight, out;
    assert_ok(kiln_tensor_init(&x, (void *)A_ADDRESS, KILN_BF16, 2, (int64_t[]){m, k}));
    assert_ok(kiln_tensor_init(&weight, (void *)B_ADDRESS, KILN_BF16, 2, (int64_t[]){n, k}));
    assert_ok(kiln_tensor_init(&out, (void *)OUT_ADDRESS, KILN_BF16, 2, (int64_t[]){m, n}));
    const kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("weight", &weight),
                             KILN_TENSOR("out", &out)};
    assert_ok(kiln_launch(rig.op, args, COUNT_OF(args), NULL));
}

static void a_matmul_whose_tile_was_not_precompiled_stays_on_the_tensor_cores(void **state) {
    (void)state;
    precompile_on_fake_nvrtc("linear", BF16_ONLY);
    use_no_nvrtc();
    rig_open_with((kiln_options){0}, "linear", BF16_ONLY);
    for (int64_t m = 1; m <= 4096; m += 37) {
        launch_linear(m, 3000, 1032);
        assert_null(strstr(gpu->latest.kernel, "cores"));
    }
    assert_true(rig_counts().fallbacks > 0);
}

static const char *const row_ops[] = {"layer_norm", "rms_norm", "softmax", "sum"};

static void a_plain_compile_has_the_fast_kernel_of_any_contiguous_rows(void **state) {
    (void)state;
    for (size_t i = 0; i < COUNT_OF(row_ops); i++) precompile_on_fake_nvrtc(row_ops[i], BF16_ONLY);
    use_no_nvrtc();
    for (size_t i = 0; i < COUNT_OF(row_ops); i++) {
        rig_open_with((kiln_options){.strict = 1}, row_ops[i], BF16_ONLY);
        for (int turn = 0; turn < 200; turn++) {
            const int rows = (int)draw(1, 1 << draw(0, 16)),
                      width = (int)draw(1, 2 << draw(0, 10)) * 8 + turn % 2;
            char weight[64] = "", call[160];
            if (strstr(row_ops[i], "norm"))
                snprintf(weight, sizeof weight, ", 'weight': [%d]", width);
            if (row_ops[i][0] == 'l')
                snprintf(weight, sizeof weight, ", 'weight': [%d], 'bias': [%d]", width, width);
            snprintf(call, sizeof call, "{'shapes': {'x': [%d, %d]%s}}", rows, width, weight);
            assert_ok(prepare_json(call));
        }
    }
}

static const struct shipped {
    const char *arch;
    bool ptx_only;
    size_t step; /* from one built-in to the next, unless KILN_TEST_FULL is set */
} plain = {"sm_90", false, 1}, *shipped = &plain;

static size_t next_builtin(size_t index) {
    for (size_t left = getenv("KILN_TEST_FULL") ? 1 : shipped->step; left--;)
        if (!kiln_builtin_name(++index)) break;
    return index;
}

static void precompile_every_builtin(void) {
    const kiln_precompile_options options = {.size = sizeof options, .ptx_only = shipped->ptx_only};
    use_fake_nvrtc();
    setenv("FAKE_NVRTC_CUBINS", "1", 1);
    for (size_t i = 0; kiln_builtin_name(i); i = next_builtin(i)) {
        rig_open_with((kiln_options){.device = shipped->arch}, kiln_builtin_name(i), NULL);
        assert_ok(kiln_precompile(rig.op, &options, NULL));
    }
}

static void prepare_typical_call(kiln_dtype dtype) {
    kiln_workload *typical;
    size_t count;
    assert_ok(kiln_op_workload(rig.op, 0, dtype, &typical));
    const kiln_arg *args = kiln_workload_args(typical, &count);
    assert_ok(kiln_prepare(rig.op, args, count, NULL));
    kiln_workload_free(typical);
}

/* The fake GPU has another count of SMs than the builder assumed. */
static void every_builtin_has_its_fast_and_general_kernels_precompiled(void **state) {
    (void)state;
    static const char *const tiles[] = {NULL, "{'tile': {'kernel': 'general'}}"};
    in_child(precompile_every_builtin);
    use_no_nvrtc();
    for (size_t i = 0; kiln_builtin_name(i); i++) {
        for (size_t t = 0; t < COUNT_OF(tiles); t++) {
            rig_open_with((kiln_options){.strict = 1}, kiln_builtin_name(i), tiles[t]);
            kiln_op_info info = {.size = sizeof info};
            assert_ok(kiln_op_describe(rig.op, &info));
            for (kiln_dtype dtype = KILN_F16; dtype <= KILN_F64; dtype++)
                if (info.dtypes & KILN_DTYPE_BIT(dtype)) prepare_typical_call(dtype);
            assert_true(rig_counts().cache_hits > 0);
        }
    }
}

static kiln_status prepare_sample(void *user, const workload *shapes) {
    kiln_arg args[MAX_OPERANDS];
    (void)user;
    return kiln_prepare(rig.op, args, workload_arguments(shapes, rig.op->spec, args), NULL);
}

static void serve_every_awkward_call(const struct shipped *cache, bool as_cubins) {
#ifdef __SANITIZE_ADDRESS__
    skip(); /* it would add only time: the test above goes the same way */
#endif
    shipped = cache;
    in_child(precompile_every_builtin);
    use_no_nvrtc();
    setenv("KILN_CACHE_PATH", "cache", 1);
    for (size_t i = 0; kiln_builtin_name(i); i = next_builtin(i)) {
        rig_open_with((kiln_options){.cache_dir = ""}, kiln_builtin_name(i), NULL);
        const spec *op = rig.op->spec;
        for (uint32_t dtypes = op->dtypes; dtypes; dtypes &= dtypes - 1) {
            sampler from = {.spec = op,
                            .dtype = dtype_first(dtypes),
                            .gpu = &rig.context->device->target,
                            .visit = prepare_sample};
            assert_ok(sample_each(&from, SAMPLE_AWKWARD));
            assert_true(from.serial > 0);
        }
    }
    assert_int_equal(gpu->cubins_loaded > 0, as_cubins);
    assert_int_equal(gpu->ptx_loaded > 0, !as_cubins);
}

static void a_cache_serves_every_builtins_awkward_calls(void **state) {
    (void)state;
    serve_every_awkward_call(&plain, true);
}

static void a_ptx_only_cache_serves_them_too(void **state) {
    (void)state;
    serve_every_awkward_call(&(struct shipped){"sm_90", true, 11}, false);
}

static void an_older_gpus_cache_serves_them_through_its_ptx(void **state) {
    (void)state;
    serve_every_awkward_call(&(struct shipped){"sm_80", false, 3}, false);
}

#define UNUSUAL_CALL                                                                               \
    "{'shapes': {'a': [30, 50, 70, 90], 'b': [30, 50, 70, 90]}, "                                  \
    "'strides': {'a': [1575000, 25200, 270, 2]}}"

static void only_a_launch_counts_as_a_fallback(void **state) {
    (void)state;
    precompile_on_fake_nvrtc("add", F32_ONLY);
    use_no_nvrtc();
    rig_open();
    assert_ok(prepare_json(UNUSUAL_CALL));
    assert_int_equal(rig.warnings, 1);
    gpu->failing = "cuLaunchKernelEx";
    assert_refused(launch_unusual(), KILN_ERROR_DRIVER, "cuLaunchKernelEx");
    assert_int_equal(rig_counts().fallbacks, 0);
    gpu->failing = NULL;
    assert_ok(launch_unusual());
    assert_int_equal(rig_counts().fallbacks, 1);
}

static void a_shard_past_the_count_is_refused(void **state) {
    (void)state;
    rig_open();
    for (uint32_t count = 0; count <= 4; count += 4) {
        const kiln_precompile_options options = {
            .size = sizeof options, .shard = 4, .shard_count = count};
        assert_refused(kiln_precompile(rig.op, &options, NULL), KILN_ERROR_ARGUMENT, "no shard 4");
    }
    assert_int_equal(count_files("cache", NULL), 0);
}

static void strict_mode_refuses_the_general_kernel_until_the_call_is_a_workload(void **state) {
    (void)state;
    const char *listed = "{'dtypes': ['f32'], 'workloads': [" UNUSUAL_CALL "]}";
    precompile_elsewhere("sm_90", F32_ONLY);
    setenv("KILN_CACHE_DIR", "listed", 1);
    precompile_elsewhere("sm_90", listed);
    use_no_nvrtc();
    rig_open_with((kiln_options){.cache_dir = "cache", .strict = 1}, "add", F32_ONLY);
    assert_refused(launch_unusual(), KILN_ERROR_NO_KERNEL, "\"workloads\"");
    assert_int_equal(gpu->launches, 0);
    assert_ok(launch_add(1 << 20, NULL));

    rig_open_with((kiln_options){.cache_dir = "listed", .strict = 1}, "add", listed);
    assert_ok(launch_unusual());
}

static void a_miss_prints_the_command_that_mends_it_and_looks_again(void **state) {
    (void)state;
    precompile_elsewhere("sm_90", F32_ONLY);
    use_no_nvrtc();
    rig_open_with((kiln_options){.cache_dir = "late"}, "add", F32_ONLY);
    assert_refused(launch_add(1000, NULL), KILN_ERROR_NO_KERNEL,
                   "kiln compile add --set 'dtypes=[\"f32\"]' --arch sm_90 --cache ");
    assert_contains(kiln_last_error(), "absent/libnvrtc.so");
    assert_int_equal(rename("cache", "late"), 0);
    assert_ok(launch_add(1000, NULL));
    assert_int_equal(rig_counts().fallbacks, 0);
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_precompiled_cache_serves_every_call_without_nvrtc),
        cmocka_unit_test(a_plain_compile_has_the_fast_kernel_of_any_contiguous_rows),
        cmocka_unit_test(a_matmul_whose_tile_was_not_precompiled_stays_on_the_tensor_cores),
        cmocka_unit_test(every_builtin_has_its_fast_and_general_kernels_precompiled),
        cmocka_unit_test(a_cache_serves_every_builtins_awkward_calls),
        cmocka_unit_test(a_ptx_only_cache_serves_them_too),
        cmocka_unit_test(an_older_gpus_cache_serves_them_through_its_ptx),
        cmocka_unit_test(only_a_launch_counts_as_a_fallback),
        cmocka_unit_test(a_shard_past_the_count_is_refused),
        cmocka_unit_test(strict_mode_refuses_the_general_kernel_until_the_call_is_a_workload),
        cmocka_unit_test(a_miss_prints_the_command_that_mends_it_and_looks_again),
    };
    return run_on_fake_driver(tests, COUNT_OF(tests));
}
