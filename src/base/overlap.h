/* Whether views share memory. The exact answer can be as hard as a knapsack, so the search is
 * bounded, and true means that a shared byte was found. */
#pragma once

#include "base/tensor.h"

/* These two are for measured tensors that are not empty. The first says that one ends before the
 * other starts. */
static inline bool tensors_lie_apart(const kiln_tensor *a, const tensor_extent *a_extent,
                                     const kiln_tensor *b, const tensor_extent *b_extent) {
    const int64_t distance = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data);
    return distance >= a_extent->high - b_extent->low || distance <= a_extent->low - b_extent->high;
}
bool tensors_overlap(const kiln_tensor *a, const tensor_extent *a_extent, const kiln_tensor *b,
                     const tensor_extent *b_extent);
/* Whether two indices name one element. */
bool tensor_overlaps_itself(const kiln_tensor *tensor);
