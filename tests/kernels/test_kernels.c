/* Checks kernels against the reference: test_kernels emulator|gpu [SHARD SHARDS [FILTER]]
 *
 * Every built-in runs its family's awkward calls, and then come each family's cases.c. The emulator
 * builds each kernel with the host compiler, so it takes a sample unless KILN_TEST_FULL is set: a
 * case runs in one dtype, and a built-in takes all those calls in one dtype, and only the
 * contiguous ones in a second usual dtype and in a minor one. */
#include "cases.h"
#include "emulator.h"
#include "family/family.h"
#include "harness.h"
#include "verify/verify.h"

#include <stdio.h>

static kiln_context *context;
static bool full;

/* No guards under compute-sanitizer, so that it sees a stray read too. */
static verifier verifier_for(kiln_op *op) {
    return (verifier){.op = op, .seed = 1, .guard_bytes = getenv("KILN_TEST_UNGUARDED") ? 0 : 256};
}

static kiln_status verify_if_plain(void *user, const workload *sample) {
    verifier *run = user;
    for (int i = 0; i < run->op->spec->tensor_count; i++) {
        const kiln_tensor *tensor = &sample->tensors[i];
        if (tensor->data || tensor->rank > sample->tensors[0].rank + 1 ||
            !tensor_is_contiguous(tensor))
            return KILN_OK;
    }
    const int most = spec_needs_space(run->op->spec) ? 0 : family_tests_of(run->op)->plain_rank;
    return most && sample->tensors[0].rank > most ? KILN_OK : verify_workload(run, sample);
}

/* One of the set, which differs from name to name. */
static kiln_dtype draw_dtype(const char *name, uint32_t dtypes) {
    const uint64_t lot = hash_bytes(name, strlen(name)) % (uint64_t)__builtin_popcount(dtypes);
    for (uint64_t i = 0; i < lot; i++) dtypes &= dtypes - 1;
    return dtype_first(dtypes);
}

static uint32_t usual_dtypes(const spec *op) {
    return op->dtypes & FLOATING_DTYPES ? op->dtypes & FLOATING_DTYPES : op->dtypes;
}

/* All of them in a full run, and otherwise two. The first is draw_dtype's. */
static uint32_t sample_dtypes(const char *name, uint32_t dtypes) {
    const uint32_t first = KILN_DTYPE_BIT(draw_dtype(name, dtypes)), rest = dtypes & ~first;
    return full || !rest ? dtypes : first | KILN_DTYPE_BIT(draw_dtype(name, rest));
}

/* Built-ins that differ only in their expressions share the code for each layout, so a quarter of
 * them stand for the rest. */
static bool takes_every_layout(const char *name, const kiln_op *op) {
    return !family_tests_of(op)->plain_rank || spec_needs_space(op->spec) ||
           hash_bytes(name, strlen(name)) >> 62 == 0;
}

static void builtin_matches_the_reference(void **state) {
    const char *name = *state;
    kiln_op *op = load_op(context, name, NULL);
    verifier run = verifier_for(op);
    const uint32_t usual = usual_dtypes(op->spec);
    const kiln_dtype thorough = draw_dtype(name, usual);
    const uint32_t minor = op->spec->dtypes & ~usual;
    uint32_t dtypes = sample_dtypes(name, usual) |
                      (full || !minor ? minor : KILN_DTYPE_BIT(draw_dtype(name, minor)));
    const char *word = family_tests_of(op)->in_one_dtype;
    if (!full && word && strstr(name, word)) dtypes = KILN_DTYPE_BIT(thorough);
    for (; dtypes; dtypes &= dtypes - 1) {
        const kiln_dtype dtype = dtype_first(dtypes);
        sampler plain = {.spec = op->spec,
                         .dtype = dtype,
                         .gpu = &context->device->target,
                         .visit = verify_if_plain,
                         .user = &run};
        const uint64_t before = run.result.elements;
        assert_ok(full || (dtype == thorough && takes_every_layout(name, op))
                      ? verify_awkward(&run, dtype)
                      : sample_each(&plain, SAMPLE_AWKWARD));
        assert_true(run.result.elements > before);
    }
    kiln_op_free(op);
}

static void check_strategy(kiln_op *op, const workload *shapes, const char *wanted) {
    call bound;
    plan steps;
    assert_ok(call_bind_workload(op->spec, shapes, &bound));
    op_plan(op, &bound, &steps);
    assert_true(steps.step_count > 0);
    assert_string_equal(steps.steps[0].kernel.strategy->name, wanted);
}

static void case_matches_the_reference(void **state) {
    const kernel_case *row = *state;
    kiln_op *op = load_op(context, row->spec, row->overrides);
    verifier run = verifier_for(op);
    kiln_workload *shapes = NULL;
    uint32_t dtypes = usual_dtypes(op->spec);
    if (!full) dtypes = KILN_DTYPE_BIT(draw_dtype(row->name, dtypes));
    if (row->workload) assert_ok(kiln_workload_parse(op, json(row->workload), &shapes));
    if (shapes) shapes->call.in_place = strstr(row->name, "in place") != NULL;
    if (shapes && strstr(row->workload, "'dtype'")) dtypes = KILN_DTYPE_BIT(shapes->call.dtype);
    for (; dtypes; dtypes &= dtypes - 1) {
        if (!shapes) {
            assert_ok(verify_awkward(&run, dtype_first(dtypes)));
            continue;
        }
        workload_change_dtype(&shapes->call, op->spec, dtype_first(dtypes));
        if (row->kernel) check_strategy(op, &shapes->call, row->kernel);
        assert_ok(verify_workload(&run, &shapes->call));
    }
    assert_true(run.result.elements > 0);
    kiln_workload_free(shapes);
    kiln_op_free(op);
}

int main(int argc, char **argv) {
    static struct CMUnitTest all[1024], chosen[COUNT_OF(all)];
    size_t count = 0, kept = 0;
    for (const char *name; (name = kiln_builtin_name(count)); count++)
        all[count] =
            (struct CMUnitTest){name, builtin_matches_the_reference, NULL, NULL, (void *)name};
    for (size_t i = 0; all_family_tests[i]; i++)
        for (const kernel_case *row = all_family_tests[i]->cases; row->name; row++)
            all[count++] =
                (struct CMUnitTest){row->name, case_matches_the_reference, NULL, NULL, (void *)row};
    const size_t shard = argc > 3 ? strtoul(argv[2], NULL, 10) : 0;
    const size_t shards = argc > 3 ? strtoul(argv[3], NULL, 10) : 1;
    for (size_t i = shard; i < count; i += shards)
        if (argc < 5 || strstr(all[i].name, argv[4])) chosen[kept++] = all[i];

    const bool on_gpu = argc > 1 && strcmp(argv[1], "gpu") == 0;
    full = on_gpu || getenv("KILN_TEST_FULL");
    if (on_gpu)
        context = open_gpu_or_skip();
    else
        assert_ok(emulator_open(90, NULL, &context));
    const int failures = _cmocka_run_group_tests("kernels", chosen, kept, NULL, NULL);
    kiln_close(context);
    return failures != 0;
}
