/* Which products the kernel `few_rows` takes when no tile is pinned. */
#pragma once

#include "family/matmul/kernels.h"

enum { FEW_ROWS = 16 };

static inline bool is_exact_f32(const problem *work) {
    return problem_is_exact(work) && work->matrices[A].dtype == KILN_F32;
}

bool suits_few_rows(const problem *work, const target *gpu);
/* Whether it is the best for so small a product, whatever the model of time says. */
bool few_rows_is_brief(const problem *work, const target *gpu);
/* Whether `mma` is faster on this B, which is not K-major. */
bool few_rows_is_slow_across(const problem *work, const target *gpu);
