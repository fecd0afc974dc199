/* The half of a family that planning needs: its spec keys, shape rules, planner and sample calls.
 */
#pragma once

#include "spec/load.h"

struct call;
struct plan;
struct sampler;
struct target;

typedef enum sample_kind {
    SAMPLE_TYPICAL, /* one large contiguous call */
    SAMPLE_USUAL,   /* one call for each fast kernel worth precompiling */
    SAMPLE_AWKWARD, /* small calls at the edges of the tiles, layouts and values */
} sample_kind;

typedef struct planner {
    spec_form form; /* first, so that a spec's form leads back to its planner */

    /* Checks the inputs, and sets the rank and shape of shapes[i] for each written operand i.
     * Unless the spec needs its space, a warm launch does not call it, so it must read nothing
     * outside the signature. */
    kiln_status (*infer)(const struct call *bound, kiln_tensor *shapes);
    /* Adds the steps for made->tile, and completes that tile. False when it does not suit the
     * call. The general kernel suits every call that plan_refuse is not told of, and its source
     * depends on the dtype alone. */
    bool (*plan)(const struct call *bound, const struct target *gpu, struct plan *made);
    void (*samples[SAMPLE_AWKWARD + 1])(struct sampler *from);
    /* NULL, or the tiles that plan/fallback.h describes, ended by an empty one. Those of one kernel
     * stand together, and the first of them suits most calls tolerably. */
    const tile *fallback_tiles;
    /* The scalars whose values `plan` reads, with bit 0 for the first. They join the signature. */
    uint32_t planned_scalars;
    /* For a family whose expressions have a space: its shape, and the axes of a row, if any. */
    kiln_status (*find_space)(const struct call *bound, kiln_tensor *space, uint32_t *row_axes);
} planner;

static inline const planner *planner_of(const spec *op) { return (const planner *)op->form; }

static inline bool planner_reads_scalar(const spec *op, int index) {
    return index >= op->tensor_count &&
           planner_of(op)->planned_scalars >> (index - op->tensor_count) & 1;
}
