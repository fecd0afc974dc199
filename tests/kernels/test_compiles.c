/* Every template compiles for each architecture, and the planners' own tiles spill no registers.
 * KILN_TEST_FULL tries every variant of every built-in; else a few stand for their families.
 *
 * `test_compiles VARIABLE` looks only for spills and serialised wgmmas, with the NVRTC that this
 * environment variable names. */
#include "cases.h"
#include "codegen/source.h"
#include "family/family.h"
#include "harness.h"
#include "jit/nvrtc.h"
#include "runtime/kernel.h"

#include <stdio.h>

typedef struct compiler {
    target gpu;
    const spec *spec;
    text seen;
    int compiled, wasteful;
} compiler;

static const char *other_nvrtc;

static bool first_sight(compiler *run, const variant *kernel) {
    for (size_t at = 0; at < run->seen.length; at += sizeof *kernel)
        if (memcmp(run->seen.data + at, kernel, sizeof *kernel) == 0) return false;
    text_add_bytes(&run->seen, kernel, sizeof *kernel);
    return true;
}

/* For the variant seen last. A sample has a kernel's first two variants, and then every fourth, or
 * for sm_90 every second. With another NVRTC, a kernel with no wgmma to serialise has only its
 * first. */
static bool is_sampled(const compiler *run, const variant *kernel) {
    if (getenv("KILN_TEST_FULL")) return true;
    const size_t apart = !other_nvrtc && run->gpu.arch == 90 ? 2 : 4;
    size_t alike = 0;
    for (size_t at = 0; at < run->seen.length; at += sizeof *kernel) {
        variant earlier;
        memcpy(&earlier, run->seen.data + at, sizeof earlier);
        alike += earlier.strategy == kernel->strategy;
    }
    return alike == 1 || (alike % apart == 2 % apart && (!other_nvrtc || kernel->wgmma[0].used));
}

static void compile_plan(compiler *run, const workload *shapes, const plan *steps) {
    for (int s = 0; s < steps->step_count; s++) {
        const variant *kernel = &steps->steps[s].kernel;
        if (!first_sight(run, kernel) || !is_sampled(run, kernel)) continue;
        text source = {0}, report = {0};
        kernel_image image = {0};
        assert_ok(source_generate(run->spec, kernel, &source));
        const compile_request request = kernel_request(kernel, source.data);
        assert_ok(nvrtc_compile(nvrtc_open(0), &request, &image, &report));
        assert_true(image.cubin_size > 0);
        const char *said = text_string(&report);
        /* ptxas "injects" a wait where it moves sums that a wgmma still has, and may then err. */
        if (!strstr(said, " 0 bytes spill stores") || strstr(said, "Performance Loss") ||
            strstr(said, "is injected")) {
            workload_print(&report, shapes, run->spec);
            print_error("%s for sm_%d: %s\n", run->spec->name, kernel->arch, text_string(&report));
            run->wasteful++;
        }
        run->compiled++;
        image_free(&image);
        text_free(&source);
        text_free(&report);
    }
}

static kiln_status compile_sample(void *user, const workload *shapes) {
    compiler *run = user;
    call bound;
    plan steps;
    TRY(call_bind_workload(run->spec, shapes, &bound));
    plan_call(&bound, &run->gpu, &steps);
    compile_plan(run, shapes, &steps);
    plan_general(&bound, &run->gpu, &steps);
    compile_plan(run, shapes, &steps);
    return KILN_OK;
}

/* Returns how many kernels ptxas finds fault with. */
static int compile_op(const char *name, kiln_dtype dtype, int arch, sample_kind kind) {
    kiln_context *context = open_context("cpu");
    kiln_op *op = load_op(context, name, NULL);
    compiler run = {.gpu = {.arch = arch, .sm_count = 132}, .spec = op->spec};
    sampler from = {
        .spec = op->spec, .dtype = dtype, .gpu = &run.gpu, .visit = compile_sample, .user = &run};
    if (op->spec->dtypes & KILN_DTYPE_BIT(dtype)) {
        assert_ok(sample_each(&from, kind));
        const family_tests *own = family_tests_of(op);
        const bool only_general = own->has_only_general && own->has_only_general(dtype, arch);
        assert_true(run.compiled >= 2 - only_general);
    }
    text_free(&run.seen);
    kiln_op_free(op);
    kiln_close(context);
    return run.wasteful;
}

static const char *name_at(size_t index) {
    return getenv("KILN_TEST_FULL") ? kiln_builtin_name(index) : delegate_name(index);
}

static void the_usual_kernels_spill_nothing(void **state) {
    (void)state;
    int wasteful = 0;
    for (size_t i = 0; name_at(i); i++) {
        wasteful += compile_op(name_at(i), KILN_BF16, 90, SAMPLE_USUAL);
        wasteful += getenv("KILN_TEST_FULL") ? compile_op(name_at(i), KILN_F32, 90, SAMPLE_USUAL)
                                             : compile_op(name_at(i), KILN_F32, 80, SAMPLE_TYPICAL);
    }
    assert_int_equal(wasteful, 0);
}

/* Its kernels fill their spare registers with the residual. */
static void products_with_a_residual_spill_nothing(void **state) {
    (void)state;
    const char *spec =
        "{'kiln': 1, 'extends': 'linear', 'inputs': [{'name': 'skip'}], 'epilogue': 'acc + skip'}";
    assert_int_equal(compile_op(spec, KILN_BF16, 90, SAMPLE_USUAL), 0);
}

#define QUANTIZED(factors) "{'kiln': 1, 'extends': 'linear', 'quantized': {" factors "}}"

/* The first few take one or two architectures each, unless KILN_TEST_FULL is set. */
static void the_usual_quantized_kernels_spill_nothing(void **state) {
    (void)state;
    static const char *const specs[] = {
        QUANTIZED("'weight': {'format': 'u4', 'block': [1, 128], 'zero': true}"),
        QUANTIZED("'x': {'format': 'f8_e4m3', 'block': [1, 128]}, 'weight': {'format': 'f8_e4m3', "
                  "'block': [128, 128]}"),
        QUANTIZED("'x': {'format': 'i8'}, 'weight': {'format': 'i8', 'block': [1, 0]}"),
        QUANTIZED("'weight': {'format': 'f4_e2m1', 'block': [1, 16], 'scale_dtype': 'f8_e4m3'}"),
        QUANTIZED("'weight': {'format': 'f4_e2m1', 'block': [1, 32], 'scale_dtype': 'e8m0'}"),
        QUANTIZED("'weight': {'format': 'u4', 'block': [1, 32], 'zero': 0, 'offset': true}"),
        QUANTIZED("'weight': {'format': 'f8_e4m3', 'block': [1, 0]}"),
    };
    static const int archs[] = {90, 89, 80};
    const bool full = getenv("KILN_TEST_FULL") != NULL;
    int wasteful = 0;
    for (size_t i = 0; i < (full ? COUNT_OF(specs) : COUNT_OF(archs)); i++)
        for (size_t a = 0; a < COUNT_OF(archs); a++)
            if (full || a == i)
                wasteful += compile_op(specs[i], KILN_BF16, archs[a],
                                       full || i == 0 ? SAMPLE_USUAL : SAMPLE_TYPICAL);
    for (size_t i = 1; i <= COUNT_OF(archs) && !full; i++) /* wgmma's other main loops */
        wasteful += compile_op(specs[i], KILN_BF16, 90, SAMPLE_TYPICAL);
    assert_int_equal(wasteful, 0);
}

#define GATED(fields) "{'kiln': 1, 'extends': 'moe_linear', 'gated': true" fields "}"

/* Gated 16-bit and fp8 products on wgmma are absent, since they spill: see docs/experts.md. */
static void the_usual_routed_kernels_spill_nothing(void **state) {
    (void)state;
    const char *u4 = GATED(", 'quantized': {'weight': {'format': 'u4', 'block': [1, 128]}}");
    const bool full = getenv("KILN_TEST_FULL") != NULL;
    const sample_kind kind = full ? SAMPLE_USUAL : SAMPLE_TYPICAL;
    int wasteful =
        compile_op("moe_linear", KILN_BF16, 90, kind) + compile_op(u4, KILN_BF16, 90, kind);
    if (full)
        wasteful += compile_op(GATED(""), KILN_BF16, 80, kind) +
                    compile_op("grouped_linear", KILN_BF16, 90, kind);
    assert_int_equal(wasteful, 0);
}

#define CONV(fields) "{'kiln': 1, 'extends': 'conv', 'padding': 1, " fields "}"

static void the_usual_convolutions_spill_nothing(void **state) {
    (void)state;
    const char *residual = CONV("'inputs': [{'name': 'skip'}], 'epilogue': 'relu(acc + skip)'");
    const char *depthwise = CONV("'groups': 192");
    const sample_kind kind = getenv("KILN_TEST_FULL") ? SAMPLE_USUAL : SAMPLE_TYPICAL;
    assert_int_equal(compile_op(residual, KILN_BF16, 90, SAMPLE_TYPICAL) +
                         compile_op(depthwise, KILN_BF16, 90, kind),
                     0);
}

#define PAGED(fields) "{'kiln': 1, 'extends': 'paged_attention', " fields "}"

static void the_usual_serving_kernels_spill_nothing(void **state) {
    (void)state;
    const char *fp8 =
        PAGED("'quantized': {'k': {'format': 'f8_e4m3'}, 'v': {'format': 'f8_e4m3'}}");
    const sample_kind kind = getenv("KILN_TEST_FULL") ? SAMPLE_USUAL : SAMPLE_TYPICAL;
    const int wasteful =
        compile_op("paged_attention", KILN_BF16, 90, SAMPLE_USUAL) +
        compile_op("ragged_attention", KILN_F16, 80, kind) + compile_op(fp8, KILN_BF16, 90, kind) +
        compile_op(PAGED("'sinks': true, 'batch_invariant': true"), KILN_BF16, 90, kind);
    assert_int_equal(wasteful, 0);
}

/* Their families' delegates have other kernels. */
static void the_usual_scans_and_scatters_spill_nothing(void **state) {
    (void)state;
    const int wasteful = compile_op("cumsum", KILN_BF16, 90, SAMPLE_USUAL) +
                         compile_op("cumprod", KILN_F32, 75, SAMPLE_TYPICAL) +
                         compile_op("logcumsumexp", KILN_F64, 80, SAMPLE_TYPICAL) +
                         compile_op("scatter_add", KILN_BF16, 90, SAMPLE_TYPICAL);
    assert_int_equal(wasteful, 0);
}

static void the_usual_pools_spill_nothing(void **state) {
    (void)state;
    const char *stem = "{'kiln': 1, 'extends': 'max_pool', 'kernel_size': [3, 3], 'stride': 2,"
                       " 'padding': 1}",
               *global = "{'kiln': 1, 'extends': 'avg_pool', 'kernel_size': [7, 7]}";
    const int wasteful = compile_op(stem, KILN_F16, 80, SAMPLE_USUAL) +
                         compile_op(global, KILN_BF16, 90, SAMPLE_USUAL);
    assert_int_equal(wasteful, 0);
}

static void each_architecture_compiles(void **state) {
    (void)state;
    /* In a sample, the families take turns at the architectures of one generation or two. */
    static const struct {
        int arch;
        size_t turn, turns;
    } targets[] = {{75, 0, 1}, {80, 0, 4},  {86, 1, 4}, {89, 2, 4},
                   {90, 3, 4}, {100, 0, 2}, {120, 1, 2}};
    int wasteful = 0;
    for (size_t a = 0; a < COUNT_OF(targets); a++) {
        if (targets[a].arch > 90 && nvrtc_open(0)->version < 12080) break;
        for (size_t i = 0; name_at(i); i++)
            if (getenv("KILN_TEST_FULL") || i % targets[a].turns == targets[a].turn)
                wasteful += compile_op(name_at(i), (kiln_dtype)(KILN_F16 + (a + i) % 4),
                                       targets[a].arch, SAMPLE_TYPICAL);
    }
    assert_int_equal(wasteful, 0);
}

int main(int argc, char **argv) {
    other_nvrtc = argc > 1 ? getenv(argv[1]) : NULL;
    if (argc > 1 && !other_nvrtc) {
        printf("skipped: %s names no NVRTC\n", argv[1]);
        return EXIT_SKIPPED;
    }
    if (other_nvrtc) {
        setenv("KILN_NVRTC", other_nvrtc, 1);
        cmocka_set_test_filter("the_usual_*");
    }
    if (!nvrtc_open(0)->version) {
        printf("skipped: %s\n", nvrtc_open(0)->problem);
        return EXIT_SKIPPED;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_usual_kernels_spill_nothing),
        cmocka_unit_test(products_with_a_residual_spill_nothing),
        cmocka_unit_test(the_usual_quantized_kernels_spill_nothing),
        cmocka_unit_test(the_usual_routed_kernels_spill_nothing),
        cmocka_unit_test(the_usual_convolutions_spill_nothing),
        cmocka_unit_test(the_usual_serving_kernels_spill_nothing),
        cmocka_unit_test(the_usual_scans_and_scatters_spill_nothing),
        cmocka_unit_test(the_usual_pools_spill_nothing),
        cmocka_unit_test(each_architecture_compiles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
