/* A caller's arguments, matched to a spec's operands and checked. */
#pragma once

#include "spec/spec.h"

/* What the names in the declared shapes come to. */
typedef struct bound_shapes {
    int64_t extents[MAX_EXTENTS]; /* by their numbers; shapes_bind sets those that have names */
    bool batched;                 /* some input's shape starts with "..." */
    kiln_tensor batch;            /* the shape to which those axes of the inputs broadcast */
} bound_shapes;

typedef struct call {
    const spec *spec;
    kiln_dtype dtype;
    uint32_t given;
    const kiln_tensor *tensors[MAX_OPERANDS]; /* NULL for one that was left out */
    tensor_extent extents[MAX_OPERANDS];
    double scalars[MAX_OPERANDS];
    const kiln_tensor *workspace;

    /* These are set only where spec_needs_space. */
    bound_shapes shapes;
    kiln_tensor space; /* the shape that the expressions run over */
    uint32_t row_axes; /* those of its axes that run along a row */
} call;

typedef enum bind_mode {
    BIND_INPUTS, /* outputs and scalars may be missing */
    BIND_SHAPES, /* scalars may be missing, and data pointers count only for their alignment */
    BIND_DATA,   /* all that a launch needs; but the caller sees to call_check_outputs */
} bind_mode;

/* The call points into `args`. Its messages do not name the spec. */
kiln_status call_bind(const spec *op, const kiln_arg *args, size_t count, bind_mode mode,
                      call *bound);

/* What call_bind works out from the signature alone, for a warm launch to reuse. */
typedef struct call_measures {
    kiln_dtype dtype;
    tensor_extent extents[MAX_OPERANDS];
} call_measures;

/* call_bind with BIND_DATA in two halves, for a signature that has passed it before. The first
 * gives enough for the signature, and the second checks what lies outside it. After a false, only
 * call_bind can tell whether anything is wrong. */
bool call_match(const spec *op, const kiln_arg *args, size_t count, call *bound);
bool call_confirm(call *bound, const call_measures *kept);
void call_keep_measures(const call *bound, call_measures *kept);

kiln_status call_bind_workload(const spec *op, const workload *shapes, call *bound);
/* Works out the inferred outputs, and refuses a workload that is no valid call. */
kiln_status call_complete_workload(const spec *op, workload *shapes);
/* The part of call_bind that holds the tensors' shapes to the family's rules. */
kiln_status call_check_outputs(const call *bound);
/* The part of call_bind that sets `shapes` and `space`, and checks the call against them. */
kiln_status call_bind_space(call *bound);
/* The one shape of outputs that each have an expression: as they declare it, or else that to which
 * they and the inputs broadcast. Tensors with one element a row take no part. */
kiln_status call_outputs_space(const call *bound, kiln_tensor *space);
/* Whether it computes in f32 rather than f64. */
bool call_is_single(const call *bound);
/* The dtype and shape that an output must have, with the dense strides that suit it best. */
kiln_status call_infer(const call *bound, int output, kiln_tensor *tensor);
/* Refuses a workspace that is too small, or that overlaps a tensor. */
kiln_status call_check_workspace(const call *bound, size_t bytes);

static inline int call_element_size(const call *bound, int index) {
    return dtype_size(bound->tensors[index]->dtype);
}
/* A scalar as a kernel reads it: an i64, or else a number of the dtype `real`, in the low bytes. */
uint64_t call_scalar_bits(const call *bound, int index, kiln_dtype real);
/* Widens `shape` by NumPy's rules to take in the given tensors that broadcast, from `first` up to
 * `end`. */
kiln_status call_broadcast(const call *bound, int first, int end, kiln_tensor *shape);
/* Refuses a given tensor that does not broadcast to exactly this shape. */
kiln_status call_check_broadcast(const call *bound, int index, const kiln_tensor *shape);
/* Refuses a broadcast shape that has more elements than a tensor may. */
kiln_status call_check_size(const kiln_tensor *shape);
/* The bytes of all the tensors, with a broadcast axis counted once. */
double call_bytes(const call *bound);
