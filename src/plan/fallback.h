/* A family's fallback tiles: a few that between them come near the best tile of most calls. A cache
 * made ahead of time has their kernels, for the calls whose best tile it lacks. */
#pragma once

#include "plan/plan.h"

enum { MAX_FALLBACK_TILES = 32 };

typedef struct fallback_list {
    int count, of_best_kernel; /* the latter come first, and have the kernel of the best plan */
    const tile *tiles[MAX_FALLBACK_TILES];
} fallback_list;

/* Lists those that suit the call. After the best plan's kernel, the others keep the family's order,
 * and each kernel's tiles go by their modelled time. It overwrites `scratch`. */
void fallbacks_rank(const call *bound, const target *gpu, plan *scratch, fallback_list *list);
/* With the family's first fallback tile that suits, else the general kernel. */
void plan_fallback(const call *bound, const target *gpu, plan *made);
