/* From a call to the driver: the table of choices, binding, scratch memory and clusters. */
#include "rig.h"

#include "plan/sample.h"
#include "runtime/op.h"

#define BF16 "{'dtypes': ['bf16']}"
#define PRODUCT "{'dtype': 'bf16', 'shapes': {'x': [1000, 512], 'weight': [1024, 512]}}"
#define LONG_SUM "{'shapes': {'x': [4, 4000000]}}"
#define LONG_ROWS "{'dtype': 'bf16', 'shapes': {'x': [512, 131072]}}"

static void open_with(const char *spec, const char *overrides) {
    use_fake_nvrtc();
    rig_open_with((kiln_options){0}, spec, overrides);
}

static uint32_t choices_made(void) { return rig.context->choices->clock; }

static kiln_stream new_stream(void) {
    kiln_stream stream;
    assert_ok(kiln_stream_create(rig.context, &stream));
    return stream;
}

static void a_call_at_other_addresses_reuses_its_choice_and_its_tensor_maps(void **state) {
    (void)state;
    open_with("linear", BF16);
    assert_ok(launch_json(PRODUCT, 0, NULL));
    const int encoded = gpu->maps_encoded;
    assert_true(encoded >= 3);
    for (uintptr_t shift = 256; shift <= 1024; shift += 256) {
        assert_ok(launch_json(PRODUCT, shift, NULL));
        for (uintptr_t tensor = 1; tensor <= 3; tensor++) {
            assert_true(latest_launch_has(tensor * A_ADDRESS + shift));
            assert_false(latest_launch_has(tensor * A_ADDRESS + shift - 256));
        }
    }
    assert_int_equal(gpu->maps_encoded, encoded);
    assert_int_equal(choices_made(), 1);
}

static void whatever_a_plan_depends_on_makes_another_choice(void **state) {
    (void)state;
#define QKV "'shapes': {'q': [1, 2, 64, 64], 'k': [1, 2, 64, 64], 'v': [1, 2, 64, 64]"
    static const struct {
        const char *workload;
        bool is_new;
    } calls[] = {
        {"{'dtype': 'f16', " QKV "}}", true},
        {"{'dtype': 'f16', " QKV "}}", false},
        {"{'dtype': 'bf16', " QKV "}}", true},
        {"{'dtype': 'f16', " QKV "}, 'offsets': {'k': 8}}", true},
        {"{'dtype': 'f16', " QKV "}, 'offsets': {'k': 128}}", false},
        {"{'dtype': 'f16', " QKV "}, 'strides': {'v': [8192, 64, 128, 1]}}", true},
        {"{'dtype': 'f16', " QKV ", 'lse': [1, 2, 64]}}", true},
        {"{'dtype': 'f16', " QKV ", 'mask': [64]}, 'dtypes': {'mask': 'u8'}}", true},
        {"{'dtype': 'f16', " QKV ", 'mask': [64]}, 'dtypes': {'mask': 'u32'}}", true},
        {"{'dtype': 'f16', " QKV "}, 'scalars': {'scale': 0.5}}", true},
        {"{'dtype': 'f16', " QKV "}, 'scalars': {'scale': -0.5}}", true},
        {"{'dtype': 'f16', " QKV "}, 'scalars': {'masked_below': 1}}", true},
        {"{'dtype': 'f16', " QKV "}, 'scalars': {'masked_below': 2}}", false},
    };
    open_with("attention", NULL);
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        const uint32_t before = choices_made();
        assert_ok(launch_json(calls[i].workload, 0, NULL));
        assert_int_equal(choices_made() - before, calls[i].is_new);
    }
    const float threshold = 2;
    assert_non_null(
        memmem(gpu->latest.words, sizeof gpu->latest.words, &threshold, sizeof threshold));
}

static void an_op_never_gets_the_choice_of_a_freed_one(void **state) {
    (void)state;
    open_with("add", F32_ONLY);
    assert_ok(launch_add(1000, NULL));
    kiln_op_free(rig.op);
    rig.op = load_op(rig.context, "add", "{'tile': {'kernel': 'general'}}");
    assert_ok(launch_add(1000, NULL));
    assert_contains(gpu->latest.kernel, "general");
}

static void a_shape_in_use_outlasts_many_that_pass(void **state) {
    (void)state;
    enum { PASSING = 20 * CHOICE_SETS * CHOICE_WAYS };
    open_with("add", F32_ONLY);
    for (int64_t length = 1; length <= PASSING; length++) {
        assert_ok(launch_add(1 << 20, NULL));
        assert_ok(launch_add(4 * length, NULL));
        assert_true(latest_launch_has((uint64_t)length)); /* its count of vectors */
    }
    assert_int_equal(choices_made(), PASSING + 1);
}

static void a_call_with_too_many_axes_for_the_table_still_runs(void **state) {
    (void)state;
#define SHAPE "[2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2]"
    open_with("{'kiln': 1, 'family': 'elementwise', 'inputs': [{'name': 'a'}, {'name': 'b'}, "
              "{'name': 'c'},"
              " {'name': 'd'}, {'name': 'e'}, {'name': 'f'}], 'outputs': [{'name': 'out', 'expr': "
              "'a + f'}]}",
              NULL);
    assert_ok(launch_json("{'shapes': {'a': " SHAPE ", 'b': " SHAPE ", 'c': " SHAPE ", 'd': " SHAPE
                          ", 'e': " SHAPE ", 'f': " SHAPE "}}",
                          0, NULL));
    assert_true(latest_launch_has(7 * A_ADDRESS));
    assert_int_equal(choices_made(), 0);
}

/* Plans the sample again with other addresses, and other values for the scalars that are not in the
 * signature. A planner that read either would give another plan, and a launch would reuse a wrong
 * one. */
static kiln_status check_purity(void *user, const workload *shapes) {
    static plan plans[2];
    const spec *op = rig.op->spec;
    workload moved = *shapes;
    (void)user;
    for (int i = 0; i < op->tensor_count; i++)
        moved.tensors[i].data =
            (void *)((uintptr_t)moved.tensors[i].data + (uintptr_t)(7 * i + 1) * ADDRESS_GRAIN);
    for (int i = op->tensor_count; i < op->operand_count; i++) {
        call bound;
        if (!planner_reads_scalar(op, i)) moved.scalars[i] = 3 + i;
        /* A scalar that a declared shape names cannot change alone. */
        if (call_bind_workload(op, &moved, &bound) != KILN_OK)
            moved.scalars[i] = shapes->scalars[i];
    }
    memset(plans, 0, sizeof plans);
    for (int i = 0; i < 2; i++) {
        call bound;
        TRY(call_bind_workload(op, i ? &moved : shapes, &bound));
        plan_call(&bound, &rig.context->device->target, &plans[i]);
    }
    assert_memory_equal(&plans[0], &plans[1], sizeof(plan));
    return plan_check(plans);
}

static void no_plan_depends_on_more_than_its_signature(void **state) {
    (void)state;
    for (size_t i = 0; kiln_builtin_name(i); i++) {
        rig_open_with((kiln_options){.device = "sm_90"}, kiln_builtin_name(i), NULL);
        sampler from = {.spec = rig.op->spec,
                        .dtype = dtype_first(rig.op->spec->dtypes),
                        .gpu = &rig.context->device->target,
                        .visit = check_purity};
        assert_ok(sample_each(&from, SAMPLE_USUAL));
        assert_ok(sample_each(&from, SAMPLE_AWKWARD));
        assert_true(from.serial > 0);
    }
}

static void a_warm_launch_refuses_what_a_first_one_does(void **state) {
    (void)state;
    open_with("{'kiln': 1, 'family': 'elementwise', 'dtypes': ['i32'], 'inputs': [{'name': 'x'}], "
              "'scalars': [{'name': 's', 'follows_call': true}], 'outputs': [{'name': 'out', "
              "'expr': 'x + s'}]}",
              NULL);
    kiln_tensor good, out, x;
    assert_ok(kiln_tensor_init(&good, (void *)A_ADDRESS, KILN_I32, 1, (int64_t[]){4096}));
    x = out = good, out.data = (void *)OUT_ADDRESS;
    kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("out", &out), KILN_SCALAR("s", 2),
                       KILN_TENSOR("x", &x)};
#define REFUSED(count, words)                                                                      \
    assert_refused(kiln_launch(rig.op, args, count, NULL), KILN_ERROR_ARGUMENT, words)
    assert_ok(kiln_prepare(rig.op, args, 2, NULL));
    REFUSED(2, "\"s\" is missing");
    assert_ok(kiln_launch(rig.op, args, 3, NULL));
    REFUSED(4, "twice");
    x.data = NULL;
    REFUSED(3, "data is NULL");
    x.data = (void *)(OUT_ADDRESS + 256);
    REFUSED(3, "overlaps");
    x = good, x.rank = KILN_MAX_RANK + 1;
    REFUSED(3, "rank");
    x = good, x.dtype = (kiln_dtype)(KILN_I32 + 256);
    REFUSED(3, "not a dtype");
    x = good, args[2].scalar = 0.5;
    REFUSED(3, "whole number");
    args[2].scalar = 3;
    const uint32_t made = choices_made();
    assert_ok(kiln_launch(rig.op, args, 3, NULL));
    assert_int_equal(choices_made(), made);
}

static void a_warm_launch_holds_scalars_to_the_shapes_that_name_them(void **state) {
    (void)state;
    open_with("pad", F32_ONLY);
    kiln_tensor x, out;
    assert_ok(kiln_tensor_init(&x, (void *)A_ADDRESS, KILN_F32, 2, (int64_t[]){4, 4}));
    assert_ok(kiln_tensor_init(&out, (void *)(2 * A_ADDRESS), KILN_F32, 2, (int64_t[]){4, 5}));
    kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("out", &out), KILN_SCALAR("left", 1)};
    assert_ok(kiln_launch(rig.op, args, COUNT_OF(args), NULL));
    args[2].scalar = 2;
    assert_refused(kiln_launch(rig.op, args, COUNT_OF(args), NULL), KILN_ERROR_ARGUMENT, "[4, 6]");
}

static void each_stream_keeps_its_scratch_until_it_is_freed(void **state) {
    (void)state;
    open_with("sum", NULL);
    kiln_stream streams[] = {new_stream(), new_stream()};
    for (int i = 0; i < 10; i++) assert_ok(launch_json(LONG_SUM, 0, streams[i % 2]));
    assert_int_equal(gpu->scratch_allocations, 2);
    const int objects = gpu->objects;
    kiln_stream_free(rig.context, streams[0]);
    assert_int_equal(gpu->objects, objects - 2);
    assert_ok(launch_json("{'shapes': {'x': [2000, 4000000]}}", 0, streams[1]));
    assert_int_equal(gpu->scratch_allocations, 3);
    kiln_stream_free(rig.context, streams[1]);
}

static void a_graph_and_a_stream_too_many_allocate_for_each_launch(void **state) {
    (void)state;
    kiln_stream streams[20];
    kiln_graph graph;
    open_with("sum", NULL);
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        assert_ok(launch_json(LONG_SUM, 0, streams[i] = new_stream()));
    const int objects = gpu->objects;
    assert_ok(launch_json(LONG_SUM, 0, streams[19]));
    gpu->failing = "cuLaunchKernelEx";
    assert_refused(launch_json(LONG_SUM, 0, streams[19]), KILN_ERROR_DRIVER, "cuLaunchKernelEx");
    gpu->failing = NULL;
    assert_ok(kiln_capture_begin(rig.context, streams[0]));
    assert_ok(launch_json(LONG_SUM, 0, streams[0]));
    assert_ok(kiln_capture_end(rig.context, streams[0], &graph));
    kiln_graph_free(rig.context, graph);
    assert_int_equal(gpu->scratch_allocations, COUNT_OF(streams) + 3);
    assert_int_equal(gpu->objects, objects);
    for (size_t i = 0; i < COUNT_OF(streams); i++) kiln_stream_free(rig.context, streams[i]);
}

static void a_gpu_without_a_pool_needs_a_workspace(void **state) {
    (void)state;
    kiln_tensor x, out, workspace;
    gpu->lacks_pools = true;
    open_with("sum", NULL);
    assert_ok(kiln_tensor_init(&x, (void *)A_ADDRESS, KILN_F32, 1, (int64_t[]){4000000}));
    assert_ok(kiln_tensor_init(&out, (void *)OUT_ADDRESS, KILN_F32, 0, NULL));
    assert_ok(
        kiln_tensor_init(&workspace, (void *)(B_ADDRESS + 16), KILN_U8, 1, (int64_t[]){1 << 20}));
    const kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("out", &out),
                             KILN_TENSOR("workspace", &workspace)};
    assert_refused(kiln_launch(rig.op, args, 2, NULL), KILN_ERROR_UNSUPPORTED,
                   "pass a \"workspace\" of");
    assert_ok(kiln_launch(rig.op, args, 3, NULL));
    assert_true(latest_launch_has(B_ADDRESS + 16));
}

static void a_stream_with_smaller_clusters_gets_its_own_choice(void **state) {
    (void)state;
    open_with("softmax", NULL);
    gpu->narrow_stream = new_stream();
    gpu->largest_cluster = 2;
    for (int i = 0; i < 4; i++) {
        assert_ok(launch_json(LONG_ROWS, 0, i % 2 ? gpu->narrow_stream : NULL));
        assert_int_equal(gpu->latest.cluster, i % 2 ? 2 : 8);
    }
    assert_int_equal(choices_made(), 2);
    kiln_stream_free(rig.context, gpu->narrow_stream);
}

static void a_stream_that_takes_the_handle_of_a_wider_one_still_runs(void **state) {
    (void)state;
    open_with("softmax", NULL);
    gpu->narrow_stream = new_stream();
    for (int i = 0; i < 4; i++) {
        gpu->largest_cluster = i < 2 ? 8 : 2;
        assert_ok(launch_json(LONG_ROWS, 0, gpu->narrow_stream));
        assert_int_equal(gpu->latest.cluster, gpu->largest_cluster);
        assert_int_equal(gpu->launches, i + 1);
        assert_int_equal(atomic_exchange(&gpu->misuse, NULL) != NULL, i == 2);
    }
    kiln_stream_free(rig.context, gpu->narrow_stream);
}

#define SMALL_PRODUCT "{'dtype': 'bf16', 'shapes': {'x': [32, 6000], 'weight': [256, 6000]}}"
#define WITH_SMALL_PRODUCT "{'dtypes': ['bf16'], 'workloads': [" SMALL_PRODUCT "]}"

static void precompile_small_product(void) {
    use_fake_nvrtc();
    rig_open_with((kiln_options){.device = "sm_90"}, "linear", WITH_SMALL_PRODUCT);
    assert_ok(kiln_precompile(rig.op, NULL, NULL));
}

/* Without its clusters of 8, this product adds up its splits in a second kernel. */
static void a_stream_with_smaller_clusters_takes_the_usual_cache_and_workspace(void **state) {
    (void)state;
    in_child(precompile_small_product);
    use_no_nvrtc();
    rig_open_with((kiln_options){.strict = 1}, "linear", WITH_SMALL_PRODUCT);
    gpu->narrow_stream = new_stream();
    gpu->largest_cluster = 2;
    kiln_tensor x, weight, out, workspace;
    assert_ok(kiln_tensor_init(&x, (void *)A_ADDRESS, KILN_BF16, 2, (int64_t[]){32, 6000}));
    assert_ok(
        kiln_tensor_init(&weight, (void *)(2 * A_ADDRESS), KILN_BF16, 2, (int64_t[]){256, 6000}));
    assert_ok(kiln_tensor_init(&out, (void *)(3 * A_ADDRESS), KILN_BF16, 2, (int64_t[]){32, 256}));
    const kiln_arg args[] = {KILN_TENSOR("x", &x), KILN_TENSOR("weight", &weight),
                             KILN_TENSOR("out", &out), KILN_TENSOR("workspace", &workspace)};
    size_t bytes;
    assert_ok(kiln_prepare(rig.op, args, 3, &bytes));
    assert_ok(kiln_tensor_init(&workspace, (void *)(4 * A_ADDRESS), KILN_U8, 1,
                               (int64_t[]){(int64_t)bytes}));
    assert_ok(kiln_launch(rig.op, args, 4, gpu->narrow_stream));
    assert_int_equal(gpu->scratch_allocations, 1);
    kiln_stream_free(rig.context, gpu->narrow_stream);
}

static void a_gpu_with_no_clusters_runs_even_pinned_ones_without(void **state) {
    (void)state;
    static const char *const calls[][3] = {{"softmax", NULL, LONG_ROWS},
                                           {"softmax", "{'tile': {'splits': 4}}", LONG_ROWS},
                                           {"linear", "{'tile': {'cluster': 2}}", PRODUCT}};
    gpu->largest_cluster = 1;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        open_with(calls[i][0], calls[i][1]);
        for (int lap = 0; lap < 2; lap++) assert_ok(launch_json(calls[i][2], 0, NULL));
        assert_int_equal(gpu->latest.cluster, 1);
        assert_null(strstr(gpu->latest.kernel, "general"));
    }
}

static void lone_blocks_launch_in_pairs_and_the_driver_is_asked_once(void **state) {
    (void)state;
    open_with("linear", "{'tile': {'m': 128, 'n': 128, 'cluster': 1, 'split_k': 1}}");
    assert_ok(launch_json(PRODUCT, 0, NULL));
    gpu->failing = "cuOccupancyMaxPotentialClusterSize";
    gpu->failure = CUDA_ERROR_UNKNOWN;
    assert_ok(launch_json("{'dtype': 'bf16', 'shapes': {'x': [384, 512], 'weight': [384, 512]}}", 0,
                          NULL));
    assert_int_equal(gpu->latest.cluster, 2);
    assert_int_equal(gpu->latest.grid[0], 3 * 3 + 1);
}

static const char *const *shipped; /* a built-in and an architecture */

static void precompile_shipped(void) {
    use_fake_nvrtc();
    rig_open_with((kiln_options){.device = shipped[1]}, shipped[0], BF16);
    assert_ok(kiln_precompile(rig.op, NULL, NULL));
}

static void open_from_cache(const char *name, const char *arch, int64_t strict) {
    shipped = (const char *const[]){name, arch};
    in_child(precompile_shipped);
    use_no_nvrtc();
    rig_open_with((kiln_options){.strict = strict}, name, BF16);
}

static void losing_wgmma_to_an_older_cache_is_told_once_and_counted(void **state) {
    (void)state;
    open_from_cache("linear", "sm_80", 1);
    for (uint64_t count = 1; count <= 2; count++) {
        assert_ok(launch_json(
            "{'dtype': 'bf16', 'shapes': {'x': [4096, 4096], 'weight': [4096, 4096]}}", 0, NULL));
        assert_int_equal(rig_counts().downgrades, count);
    }
    assert_int_equal(rig_counts().fallbacks, 0);
    assert_int_equal(rig.warnings, 1);
    assert_contains(rig.warning, "sm_80 one runs, without wgmma");
}

static void an_older_kernel_that_loses_nothing_is_no_downgrade(void **state) {
    (void)state;
    open_from_cache("softmax", "sm_80", 1);
    assert_ok(launch_json("{'dtype': 'bf16', 'shapes': {'x': [8192, 4096]}}", 0, NULL));
    assert_int_equal(gpu->latest.arch, 80);
    assert_int_equal(rig_counts().downgrades + (uint64_t)rig.warnings, 0);
    assert_ok(launch_json(LONG_ROWS, 0, NULL));
    assert_int_equal(rig_counts().downgrades, 1);
    assert_contains(rig.warning, "without clusters");
}

/* sm_80 decodes heads of 128 in 102,400 bytes. */
static void an_older_plan_that_passes_this_gpus_shared_memory_is_skipped(void **state) {
    (void)state;
    static const int archs[] = {86, 89, 120, 80};
    for (size_t i = 0; i < COUNT_OF(archs); i++) {
        gpu->arch = archs[i];
        if (i == 0) open_from_cache("attention", "sm_80", 0);
        rig_open_with((kiln_options){0}, "attention", BF16);
        assert_ok(launch_json(
            "{'dtype': 'bf16', 'shapes': {'q': [64, 32, 1, 128], 'k': [64, 8, 4096, 128],"
            " 'v': [64, 8, 4096, 128]}}",
            0, NULL));
        assert_string_equal(gpu->latest.kernel, "attention_mma");
        assert_int_equal(gpu->latest.shared_bytes == 102400, archs[i] == 80);
    }
}

static void each_architecture_has_its_own_count_of_sms(void **state) {
    (void)state;
    static const struct {
        const char *name;
        int sm_count;
    } rows[] = {{"sm_75", 72},  {"sm_80", 108},  {"sm_86", 84},  {"sm_89", 142},
                {"sm_90", 132}, {"sm_100", 148}, {"sm_120", 188}};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        rig_open_with((kiln_options){.device = rows[i].name}, "add", NULL);
        assert_int_equal(rig.context->device->target.sm_count, rows[i].sm_count);
    }
}

int main(void) {
    struct CMUnitTest tests[] = {
        cmocka_unit_test(a_call_at_other_addresses_reuses_its_choice_and_its_tensor_maps),
        cmocka_unit_test(whatever_a_plan_depends_on_makes_another_choice),
        cmocka_unit_test(an_op_never_gets_the_choice_of_a_freed_one),
        cmocka_unit_test(a_shape_in_use_outlasts_many_that_pass),
        cmocka_unit_test(a_call_with_too_many_axes_for_the_table_still_runs),
        cmocka_unit_test(no_plan_depends_on_more_than_its_signature),
        cmocka_unit_test(a_warm_launch_refuses_what_a_first_one_does),
        cmocka_unit_test(a_warm_launch_holds_scalars_to_the_shapes_that_name_them),
        cmocka_unit_test(each_stream_keeps_its_scratch_until_it_is_freed),
        cmocka_unit_test(a_graph_and_a_stream_too_many_allocate_for_each_launch),
        cmocka_unit_test(a_gpu_without_a_pool_needs_a_workspace),
        cmocka_unit_test(a_stream_with_smaller_clusters_gets_its_own_choice),
        cmocka_unit_test(a_stream_that_takes_the_handle_of_a_wider_one_still_runs),
        cmocka_unit_test(a_stream_with_smaller_clusters_takes_the_usual_cache_and_workspace),
        cmocka_unit_test(a_gpu_with_no_clusters_runs_even_pinned_ones_without),
        cmocka_unit_test(lone_blocks_launch_in_pairs_and_the_driver_is_asked_once),
        cmocka_unit_test(losing_wgmma_to_an_older_cache_is_told_once_and_counted),
        cmocka_unit_test(an_older_kernel_that_loses_nothing_is_no_downgrade),
        cmocka_unit_test(an_older_plan_that_passes_this_gpus_shared_memory_is_skipped),
        cmocka_unit_test(each_architecture_has_its_own_count_of_sms),
    };
    return run_on_fake_driver(tests, COUNT_OF(tests));
}
