/* Checks kernels against the reference: test_kernels emulator|gpu [SHARD SHARDS [FILTER]]
 *
 * Every built-in runs its family's awkward calls, and then come each family's cases.c. The emulator
 * builds each kernel with the host compiler, so it takes a sample unless KILN_TEST_FULL is set:
 *
 * - A case runs in one dtype. A built-in has all those calls in one usual dtype. Half of them
 *   also have the contiguous ones in a second, which is a minor one where they have any.
 * - Of those awkward calls, one that needs another kernel runs only if it is required, is its
 *   test's first with a strategy, has a trait that no other call has run, or wins a lot. Shards and
 *   filters do not change that choice. */
#include "cases.h"
#include "emulator.h"
#include "family/family.h"
#include "harness.h"
#include "traits.h"
#include "verify/verify.h"

#include <assert.h>
#include <stdio.h>

enum { MOST_CALLS = 512, ONE_IN = 32 };

typedef struct kernel_test {
    const char *name;
    const kernel_case *row;    /* NULL for a built-in */
    bool left_out[MOST_CALLS]; /* by the order of its calls */
} kernel_test;

/* One pass over a test's calls. */
typedef struct pass pass;
struct pass {
    kernel_test *test;
    kiln_status (*visit)(pass *, const workload *, const plan *, bool required);
    verifier run;
    size_t serial;   /* of the call */
    text variants;   /* of the calls that are taken */
    bool only_plain; /* this and the rest are of the dtype in hand */
    bool takes_all, has_launched;
};

static kiln_context *context;
static bool full;

/* ---- A test's calls ---- */

/* One of the set, which differs from name to name. */
static kiln_dtype draw_dtype(const char *name, uint32_t dtypes) {
    const uint64_t lot = hash_bytes(name, strlen(name)) % (uint64_t)__builtin_popcount(dtypes);
    for (uint64_t i = 0; i < lot; i++) dtypes &= dtypes - 1;
    return dtype_first(dtypes);
}

static uint32_t usual_dtypes(const spec *op) {
    return op->dtypes & FLOATING_DTYPES ? op->dtypes & FLOATING_DTYPES : op->dtypes;
}

/* All of them in a full run, and otherwise `first` and maybe one more. */
static uint32_t sample_dtypes(const char *name, const spec *op, kiln_dtype first) {
    const uint32_t minor = op->dtypes & ~usual_dtypes(op);
    const uint32_t rest = minor ? minor : op->dtypes & ~KILN_DTYPE_BIT(first);
    if (full || !rest) return op->dtypes;
    if (hash_bytes(name, strlen(name)) >> 61 & 1) return KILN_DTYPE_BIT(first);
    return KILN_DTYPE_BIT(first) | KILN_DTYPE_BIT(draw_dtype(name, rest));
}

/* Built-ins that differ only in their expressions share the code for each layout, so a quarter of
 * them stand for the rest. */
static bool takes_every_layout(const char *name, const kiln_op *op) {
    return !family_tests_of(op)->plain_rank || spec_needs_space(op->spec) ||
           hash_bytes(name, strlen(name)) >> 62 == 0;
}

static bool is_plain(const kiln_op *op, const workload *sample) {
    for (int i = 0; i < op->spec->tensor_count; i++) {
        const kiln_tensor *tensor = &sample->tensors[i];
        if (tensor->data || tensor->rank > sample->tensors[0].rank + 1 ||
            !tensor_is_contiguous(tensor))
            return false;
    }
    const int most = spec_needs_space(op->spec) ? 0 : family_tests_of(op)->plain_rank;
    return !most || sample->tensors[0].rank <= most;
}

/* A case's own workload and a delegate's calls are required. So are those with special values, and
 * the first of a dtype that launches. */
static kiln_status offer_call(void *user, const workload *shapes) {
    pass *self = user;
    kiln_op *op = self->run.op;
    if (self->only_plain && !is_plain(op, shapes)) return KILN_OK;
    call bound;
    plan steps;
    TRY(call_bind_workload(op->spec, shapes, &bound));
    op_plan(op, &bound, &steps);
    const bool required = self->takes_all || !self->has_launched || shapes->special;
    self->has_launched |= steps.step_count > 0;
    assert_true(self->serial < MOST_CALLS || full);
    TRY(self->visit(self, shapes, &steps, required));
    self->serial++;
    return KILN_OK;
}

static void offer_awkward(pass *self, kiln_dtype dtype, bool only_plain) {
    const kiln_op *op = self->run.op;
    const char *delegate = family_tests_of(op)->delegate;
    self->only_plain = only_plain;
    self->takes_all = !only_plain && delegate && strcmp(self->test->name, delegate) == 0;
    self->has_launched = false;
    sampler from = {.spec = op->spec,
                    .dtype = dtype,
                    .gpu = &context->device->target,
                    .brief = !only_plain && spec_dtype_is_minor(op->spec, dtype),
                    .visit = offer_call,
                    .user = self};
    assert_ok(sample_each(&from, SAMPLE_AWKWARD));
    assert_true(self->has_launched);
}

static void offer_builtin(pass *self) {
    const char *name = self->test->name;
    const kiln_op *op = self->run.op;
    const kiln_dtype thorough = draw_dtype(name, usual_dtypes(op->spec));
    uint32_t dtypes = sample_dtypes(name, op->spec, thorough);
    const char *word = family_tests_of(op)->in_one_dtype;
    if (!full && word && strstr(name, word)) dtypes = KILN_DTYPE_BIT(thorough);
    for (; dtypes; dtypes &= dtypes - 1) {
        const kiln_dtype dtype = dtype_first(dtypes);
        const uint64_t before = self->run.result.elements;
        offer_awkward(self, dtype, !full && (dtype != thorough || !takes_every_layout(name, op)));
        const bool only_planned = self->run.result.calls == 0;
        assert_true(only_planned || self->run.result.elements > before);
    }
}

static void offer_case(pass *self) {
    const kernel_case *row = self->test->row;
    kiln_op *op = self->run.op;
    kiln_workload *shapes = NULL;
    uint32_t dtypes = usual_dtypes(op->spec);
    if (!full) dtypes = KILN_DTYPE_BIT(draw_dtype(row->name, dtypes));
    if (row->workload) assert_ok(kiln_workload_parse(op, json(row->workload), &shapes));
    if (shapes) shapes->call.in_place = strstr(row->name, "in place") != NULL;
    if (shapes && strstr(row->workload, "'dtype'")) dtypes = KILN_DTYPE_BIT(shapes->call.dtype);
    for (; dtypes; dtypes &= dtypes - 1) {
        if (!shapes) {
            offer_awkward(self, dtype_first(dtypes), false);
            continue;
        }
        workload_change_dtype(&shapes->call, op->spec, dtype_first(dtypes));
        self->takes_all = true;
        assert_ok(offer_call(self, &shapes->call));
    }
    kiln_workload_free(shapes);
}

/* Gives the count of elements that were verified. */
static uint64_t make_pass(pass self) {
    const kernel_case *row = self.test->row;
    /* No guards under compute-sanitizer, so that it sees a stray read too. */
    self.run = (verifier){
        .op = load_op(context, row ? row->spec : self.test->name, row ? row->overrides : NULL),
        .seed = 1,
        .guard_bytes = getenv("KILN_TEST_UNGUARDED") ? 0 : 256};
    (row ? offer_case : offer_builtin)(&self);
    kiln_op_free(self.run.op);
    text_free(&self.variants);
    return self.run.result.elements;
}

/* ---- The emulator's sample ---- */

static kiln_status note_required(pass *self, const workload *shapes, const plan *steps,
                                 bool required) {
    (void)self, (void)shapes;
    if (required) traits_note(steps);
    return KILN_OK;
}

/* Whether each step's variant is listed, judging by its first `bytes`. */
static bool lists_each(const text *variants, const plan *steps, size_t bytes) {
    for (int s = 0; s < steps->step_count; s++) {
        size_t at = 0;
        while (at < variants->length &&
               memcmp(variants->data + at, &steps->steps[s].kernel, bytes) != 0)
            at += sizeof(variant);
        if (at == variants->length) return false;
    }
    return true;
}

static kiln_status choose_call(pass *self, const workload *shapes, const plan *steps,
                               bool required) {
    (void)shapes;
    if (lists_each(&self->variants, steps, sizeof(variant))) return KILN_OK;
    static_assert(offsetof(variant, strategy) == 0, "a variant starts with its strategy");
    required |= !lists_each(&self->variants, steps, sizeof(const strategy *));
    uint64_t seed = hash_bytes(self->test->name, strlen(self->test->name)) + self->serial;
    if (traits_note(steps) || required || random_next(&seed) % ONE_IN == 0)
        for (int s = 0; s < steps->step_count; s++)
            text_add_bytes(&self->variants, &steps->steps[s].kernel, sizeof(variant));
    else
        self->test->left_out[self->serial] = true;
    return text_status(&self->variants);
}

static kernel_test all_tests[1024];
static size_t test_count;

static int choose_sample(void **state) {
    (void)state;
    for (size_t i = 0; i < test_count; i++)
        make_pass((pass){.test = &all_tests[i], .visit = note_required});
    for (size_t i = 0; i < test_count; i++)
        make_pass((pass){.test = &all_tests[i], .visit = choose_call});
    return 0;
}

/* ---- Running ---- */

static kiln_status verify_call(pass *self, const workload *shapes, const plan *steps,
                               bool required) {
    (void)required;
    const kernel_case *row = self->test->row;
    if (row && row->workload && row->kernel) {
        assert_true(steps->step_count > 0);
        assert_string_equal(steps->steps[0].kernel.strategy->name, row->kernel);
    }
    if (!full && self->test->left_out[self->serial]) return KILN_OK;
    return verify_workload(&self->run, shapes);
}

static void matches_the_reference(void **state) {
    assert_true(make_pass((pass){.test = *state, .visit = verify_call}) > 0);
}

static void add_test(const char *name, const kernel_case *row) {
    assert_true(test_count < COUNT_OF(all_tests));
    all_tests[test_count++] = (kernel_test){.name = name, .row = row};
}

int main(int argc, char **argv) {
    static struct CMUnitTest chosen[COUNT_OF(all_tests)];
    size_t kept = 0;
    for (const char *name; (name = kiln_builtin_name(test_count));) add_test(name, NULL);
    for (size_t i = 0; all_family_tests[i]; i++)
        for (const kernel_case *row = all_family_tests[i]->cases; row->name; row++)
            add_test(row->name, row);
    const size_t shard = argc > 3 ? strtoul(argv[2], NULL, 10) : 0;
    const size_t shards = argc > 3 ? strtoul(argv[3], NULL, 10) : 1;
    for (kernel_test *each = all_tests + shard; each < all_tests + test_count; each += shards)
        if (argc < 5 || strstr(each->name, argv[4]))
            chosen[kept++] =
                (struct CMUnitTest){each->name, matches_the_reference, NULL, NULL, each};

    const bool on_gpu = argc > 1 && strcmp(argv[1], "gpu") == 0;
    full = on_gpu || getenv("KILN_TEST_FULL");
    if (on_gpu)
        context = open_gpu_or_skip();
    else
        assert_ok(emulator_open(90, NULL, &context));
    const int failures =
        _cmocka_run_group_tests("kernels", chosen, kept, full ? NULL : choose_sample, NULL);
    kiln_close(context);
    return failures != 0;
}
