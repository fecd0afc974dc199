/* Whether views share memory. The exact answer can be as hard as a knapsack, so the search is
 * bounded, and true means that a shared byte was found. */
#pragma once

#include "base/tensor.h"

/* For measured tensors that are not empty. */
bool tensors_overlap(const kiln_tensor *a, const tensor_extent *a_extent, const kiln_tensor *b,
                     const tensor_extent *b_extent);
/* Whether two indices name one element. */
bool tensor_overlaps_itself(const kiln_tensor *tensor);
