/* A family of ops: its spec fields, its planner and its CPU reference. */
#pragma once

#include "family/plan.h"
#include "family/reference.h"
#include "family/sample.h"

typedef struct cost {
    double bytes, flops;
} cost;

typedef struct family {
    spec_form form; /* first, so that a spec's form leads back to its family */

    /* Checks the inputs, and sets the rank and shape of shapes[i] for each written operand i. */
    kiln_status (*infer)(const call *bound, kiln_tensor *shapes);
    /* Adds the steps for made->tile, and completes that tile. False when it does not suit the
     * call. The general kernel suits every call, and its source depends on the dtype alone. */
    bool (*plan)(const call *bound, const target *gpu, plan *made);
    kiln_status (*reference)(reference_run *run);
    void (*samples[SAMPLE_AWKWARD + 1])(sampler *from);

    /* These may be NULL. */

    /* Tiles that suit most calls tolerably, ended by an empty one. A cache made ahead of time has
     * their kernels, for calls whose best tile it lacks. */
    const tile *standbys;
    /* The default is the tensors' bytes, and no flops. */
    cost (*cost)(const call *bound);
    /* Writes a host tensor that random numbers would not suit; false for the other operands. */
    bool (*fill)(const call *bound, int index, const kiln_tensor *host, bool special,
                 uint64_t *random);
} family;

extern const spec_catalog family_catalog;

static inline const family *family_of(const spec *op) { return (const family *)op->form; }
