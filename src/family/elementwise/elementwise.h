/* Elementwise: expressions of inputs that broadcast to the outputs' shape. */
#pragma once

#include "family/family.h"
#include "plan/vector_tile.h"
#include "plan/walk.h"
#include "templates/elementwise/params.h"

enum { KERNEL_STREAM = GENERAL_KERNEL + 1, KERNEL_TRANSPOSE, KERNEL_INDEXED };

bool elementwise_plan(const call *bound, const target *gpu, plan *made);
/* `interleaves` says that the outputs take elements from several rows of an input in turn. */
bool elementwise_plan_stream(const call *bound, const walk *space, bool interleaves, plan *made);
bool elementwise_plan_indexed(const call *bound, walk *space, plan *made);
/* The axis along which some input is better read than along axis 0; else 0. */
int elementwise_crossing_axis(const call *bound, const walk *space);
/* Whether the stream kernel is the better one all the same. */
bool elementwise_is_narrow(const walk *space, int crossing);
bool elementwise_plan_transpose(const call *bound, walk *space, int crossing, plan *made);

kiln_status elementwise_reference(reference_run *run);

void elementwise_typical(sampler *from);
void elementwise_usual(sampler *from);
void elementwise_awkward(sampler *from);

/* How many of the widest tensor's elements fill a vector. */
static inline int full_width(const walk *space) {
    int widest = 1;
    for (int i = 0; i < space->tensors; i++)
        if (space->sizes[i] > widest) widest = space->sizes[i];
    return VECTOR_BYTES >> __builtin_ctz((unsigned)widest);
}
