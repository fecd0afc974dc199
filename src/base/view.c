/* Other views of a tensor's memory: slices, reshapes and permutations. */
#include "base/error.h"
#include "base/tensor.h"

#include <inttypes.h>

static kiln_status resolve_axis(const kiln_tensor *tensor, int *axis) {
    if (*axis < -tensor->rank || *axis >= tensor->rank)
        return FAIL(KILN_ERROR_ARGUMENT, "shape %s has no axis %d", tensor_shape_text(tensor).text,
                    *axis);
    if (*axis < 0) *axis += tensor->rank;
    return KILN_OK;
}

static bool slice_fits(int64_t extent, int64_t start, int64_t count, int64_t step) {
    if (count == 0) return start >= 0 && start <= extent;
    int64_t reach;
    return count > 0 && start >= 0 && start < extent &&
           !__builtin_mul_overflow(count - 1, step, &reach) && reach >= -start &&
           reach < extent - start;
}

kiln_status kiln_tensor_slice(const kiln_tensor *tensor, int axis, int64_t start, int64_t count,
                              int64_t step, kiln_tensor *view) {
    REQUIRE(tensor);
    REQUIRE(view);
    tensor_extent extent;
    TRY(tensor_measure(tensor, &extent));
    TRY(resolve_axis(tensor, &axis));
    if (!slice_fits(tensor->shape[axis], start, count, step))
        return FAIL(KILN_ERROR_ARGUMENT,
                    "%" PRId64 " indices from %" PRId64 " in steps of %" PRId64
                    " do not fit axis %d of shape %s",
                    count, start, step, axis, tensor_shape_text(tensor).text);
    kiln_tensor slice = *tensor;
    slice.shape[axis] = count;
    if (extent.count > 0 && count > 0) {
        /* As an integer, since a view that is only planned with has NULL data. */
        const int64_t bytes = start * tensor->strides[axis] * dtype_size(tensor->dtype);
        slice.data = (void *)((uintptr_t)tensor->data + (uintptr_t)bytes);
        if (count > 1) slice.strides[axis] *= step;
    }
    *view = slice;
    return KILN_OK;
}

/* Hands out each run of evenly spaced elements to the new axes, from the last axis to the first. */
static bool find_strides(const kiln_tensor *old, kiln_tensor *view) {
    int64_t left = 1, stride = 1;
    int from = old->rank - 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        const int64_t extent = view->shape[axis];
        for (; left % extent != 0 && from >= 0; from--) {
            if (old->shape[from] == 1) continue;
            if (left == 1) stride = old->strides[from];
            if (old->strides[from] != stride * left) return false;
            left *= old->shape[from];
        }
        view->strides[axis] = stride;
        stride *= extent;
        left /= extent;
    }
    return true;
}

kiln_status kiln_tensor_reshape(const kiln_tensor *tensor, int rank, const int64_t *shape,
                                kiln_tensor *view) {
    REQUIRE(tensor);
    REQUIRE(view);
    tensor_extent extent;
    TRY(tensor_measure(tensor, &extent));
    if (rank > 0) REQUIRE(shape);
    int64_t extents[KILN_MAX_RANK];
    int open = -1;
    for (int axis = 0; axis < rank && axis < KILN_MAX_RANK; axis++) {
        if (shape[axis] == -1 && open < 0) open = axis;
        extents[axis] = axis == open ? 1 : shape[axis];
    }
    kiln_tensor made;
    TRY(kiln_tensor_init(&made, tensor->data, tensor->dtype, rank, extents));
    const int64_t known = kiln_tensor_count(&made);
    if (open >= 0 && known > 0) made.shape[open] = extent.count / known;
    if (kiln_tensor_count(&made) != extent.count || (open >= 0 && known == 0))
        return FAIL(KILN_ERROR_ARGUMENT, "cannot reshape %s to %s", tensor_shape_text(tensor).text,
                    list_text(rank, shape).text);
    if (extent.count > 0 && !find_strides(tensor, &made))
        return FAIL(KILN_ERROR_ARGUMENT, "reshaping %s with strides %s to %s needs a copy",
                    tensor_shape_text(tensor).text, list_text(tensor->rank, tensor->strides).text,
                    tensor_shape_text(&made).text);
    *view = made;
    return KILN_OK;
}

kiln_status kiln_tensor_permute(const kiln_tensor *tensor, const int *axes, kiln_tensor *view) {
    REQUIRE(tensor);
    REQUIRE(view);
    tensor_extent extent;
    TRY(tensor_measure(tensor, &extent));
    if (tensor->rank > 0) REQUIRE(axes);
    kiln_tensor made = *tensor;
    unsigned seen = 0;
    for (int i = 0; i < tensor->rank; i++) {
        int axis = axes[i];
        TRY(resolve_axis(tensor, &axis));
        if (seen & 1U << axis)
            return FAIL(KILN_ERROR_ARGUMENT, "the permutation names axis %d twice", axis);
        seen |= 1U << axis;
        made.shape[i] = tensor->shape[axis];
        made.strides[i] = tensor->strides[axis];
    }
    *view = made;
    return KILN_OK;
}
