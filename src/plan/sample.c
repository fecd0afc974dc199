#include "plan/sample.h"

#include "plan/sample_fit.h"

kiln_status sample_each(sampler *from, sample_kind kind) {
    const spec *op = from->spec;
    from->kind = kind;
    from->visited = from->visited_elements = false;
    planner_of(op)->samples[kind](from);
    const bool enough = op->workload_count > 0 ? from->visited_elements : from->visited;
    if (enough || from->status != KILN_OK || !spec_needs_space(op)) return from->status;
    if (op->workload_count == 0)
        return FAIL(
            KILN_ERROR_SPEC,
            "kiln cannot make up a call that suits the spec's shapes: give it \"workloads\"");
    workload own = op->workloads[0];
    workload_change_dtype(&own, op, from->dtype);
    return from->visit(from->user, &own);
}

void sample_start(const sampler *from, workload *sample) {
    static const double values[] = {0.25, 1, -1.5, 0, 0.75, 3};
    const spec *op = from->spec;
    workload_start(sample, op, from->dtype);
    for (int i = op->tensor_count; i < op->operand_count; i++) {
        const size_t turn = (from->serial + (size_t)i) % (COUNT_OF(values) + 1);
        if (turn == COUNT_OF(values)) continue;
        sample->scalars[i] =
            scalar_is_whole(&op->operands[i], from->dtype) ? 4 * values[turn] : values[turn];
        sample->given |= operand_bit(i);
    }
}

/* Operands that list their dtypes take them in turn. */
static void vary_dtypes(const sampler *from, workload *sample) {
    for (int i = 0; i < from->spec->tensor_count; i++) {
        uint32_t dtypes = from->spec->operands[i].dtypes;
        if (!from->spec->operands[i].listed || !(sample->given & operand_bit(i))) continue;
        const unsigned turn = from->serial + from->dtype + (unsigned)i;
        for (unsigned skip = turn % (unsigned)__builtin_popcount(dtypes); skip > 0; skip--)
            dtypes &= dtypes - 1;
        workload_retype(&sample->tensors[i], dtype_first(dtypes));
    }
}

void sample_offer(sampler *from, workload *sample) {
    enum { BRIEF_GAP = 6 };
    const spec *op = from->spec;
    from->serial++;
    if (from->status != KILN_OK ||
        (from->brief && !sample->special && from->serial % BRIEF_GAP != 0))
        return;
    if (!spec_needs_space(op))
        from->status = call_complete_workload(op, sample);
    else if (!sample_fit(op, sample))
        return;
    if (from->kind == SAMPLE_AWKWARD) vary_dtypes(from, sample);
    from->visited = true;
    from->visited_elements |= kiln_tensor_count(&sample->tensors[0]) > 0;
    if (from->status == KILN_OK) from->status = from->visit(from->user, sample);
}

typedef struct tile_finder {
    const sampler *from;
    tile found;
} tile_finder;

static kiln_status find_tile(void *user, const workload *shapes) {
    tile_finder *finder = user;
    call bound;
    plan made;
    TRY(call_bind_workload(finder->from->spec, shapes, &bound));
    plan_call(&bound, finder->from->gpu, &made);
    finder->found = made.tile;
    return KILN_OK;
}

tile sample_typical_tile(const sampler *from) {
    tile_finder finder = {.from = from};
    sampler typical = {
        .spec = from->spec, .dtype = from->dtype, .visit = find_tile, .user = &finder};
    (void)sample_each(&typical, SAMPLE_TYPICAL);
    return finder.found;
}

void bend_transpose(kiln_tensor *tensor) {
    const int last = tensor->rank - 1;
    tensor->strides[last - 1] = 1;
    tensor->strides[last] = tensor->shape[last - 1];
}

void bend_reverse(kiln_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) tensor->strides[axis] *= -1;
}

void bend_spread(kiln_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) tensor->strides[axis] *= 2;
}

void bend_misalign(kiln_tensor *tensor) { workload_misalign(tensor, 1); }

void bend_pad(kiln_tensor *tensor, int64_t elements) {
    tensor->shape[tensor->rank - 1] += elements;
    tensor_make_contiguous(tensor);
    tensor->shape[tensor->rank - 1] -= elements;
}
