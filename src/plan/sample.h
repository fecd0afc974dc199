/* Calls that a family makes up for a spec. */
#pragma once

#include "plan/plan.h"
#include "plan/planner.h"
#include "spec/workload.h"

typedef struct sampler {
    const spec *spec;
    kiln_dtype dtype;
    const target *gpu; /* for SAMPLE_AWKWARD */
    kiln_status (*visit)(void *user, const workload *sample);
    void *user;
    kiln_status status; /* the first failure; nothing is visited after it */
    unsigned serial;    /* how many samples came before */
    bool brief;         /* visit only those with special values, and a few others */
    sample_kind kind;
    bool visited, visited_elements; /* some sample; and one whose first tensor is not empty */
} sampler;

/* Visits the family's samples of one kind. */
kiln_status sample_each(sampler *from, sample_kind kind);

/* For families. */

/* As workload_start, but the scalars take other values from one sample to the next. */
void sample_start(const sampler *from, workload *sample);
/* Completes the workload and visits it. One that cannot meet the spec's shapes is left out. */
void sample_offer(sampler *from, workload *sample);
/* The tile that the target would use for the family's typical call. */
tile sample_typical_tile(const sampler *from);

/* Ways to bend a contiguous tensor without changing its shape. */
void bend_transpose(kiln_tensor *tensor); /* stores its last two axes the other way round */
void bend_reverse(kiln_tensor *tensor);   /* every stride negative */
void bend_spread(kiln_tensor *tensor);    /* every other element */
void bend_misalign(kiln_tensor *tensor);  /* one element off alignment */
void bend_pad(kiln_tensor *tensor, int64_t elements); /* a gap after each row */

/* A seeded stream of bits: SplitMix64. */
static inline uint64_t random_next(uint64_t *state) {
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}
