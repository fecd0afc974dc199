/* Checking, measuring and visiting tensor views. */
#pragma once

#include "base/dtype.h"

/* No tensor has more elements, or reaches further in bytes, so sums of offsets cannot overflow. */
#define TENSOR_LIMIT ((int64_t)1 << 56)

typedef struct tensor_extent {
    int64_t count;
    int64_t low, high; /* it touches the bytes from data + low up to data + high; 0, 0 if empty */
} tensor_extent;

/* Refuses a bad dtype, rank or extent, and a size past the limit. Ignores `data`. */
kiln_status tensor_measure(const kiln_tensor *tensor, tensor_extent *extent);
/* The same, and `data` must be there unless the tensor is empty. */
kiln_status tensor_measure_data(const kiln_tensor *tensor, tensor_extent *extent);

void tensor_make_contiguous(kiln_tensor *tensor);
bool tensor_is_contiguous(const kiln_tensor *tensor);
/* These two take [batch, channels, ...]. Channels are last when they lie nearer to each other than
 * the places along any later axis do, gaps and reversals aside. */
bool tensor_has_channels_last(const kiln_tensor *tensor);
void tensor_make_channels_last(kiln_tensor *tensor);
bool tensor_same_shape(const kiln_tensor *a, const kiln_tensor *b);
/* Whether each index names the same bytes in both, once they are broadcast to one rank. */
bool tensor_same_view(const kiln_tensor *a, const kiln_tensor *b);

/* Widens `shape`'s rank and extents to take in `tensor` by NumPy's rules; false if they clash. */
bool shape_broadcast(kiln_tensor *shape, const kiln_tensor *tensor);

/* The stride along `axis` once the tensor is broadcast to `rank` axes. */
static inline int64_t tensor_broadcast_stride(const kiln_tensor *tensor, int rank, int axis) {
    const int own = axis - (rank - tensor->rank);
    return own < 0 || tensor->shape[own] == 1 ? 0 : tensor->strides[own];
}

/* The address of the element at `index`, once the tensor is broadcast to `rank` axes. */
char *tensor_element(const kiln_tensor *tensor, int rank, const int64_t *index);
/* Steps to the next index in row-major order; false, with all zeros again, after the last. */
bool index_next(int rank, const int64_t *shape, int64_t *index);

typedef struct shape_text {
    char text[KILN_MAX_RANK * 22 + 3];
} shape_text;

/* "[2, 3]". */
shape_text list_text(int count, const int64_t *values);
static inline shape_text tensor_shape_text(const kiln_tensor *tensor) {
    return list_text(tensor->rank, tensor->shape);
}

static inline int64_t min_i64(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t max_i64(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t abs_i64(int64_t a) { return a < 0 ? -a : a; }
static inline bool is_power_of_two(int64_t a) { return (a & (a - 1)) == 0; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

static inline int64_t common_divisor(int64_t a, int64_t b) {
    if (a > 0 && b > 0 && (!(a & (a - 1)) || !(b & (b - 1)))) return (a | b) & -(a | b);
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}
