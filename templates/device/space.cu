// From a flat index to offsets in several tensors.
#include "device/params.h"

// For n >= 0.
DEVICE i32 divide(i32 n, const Divisor &by) {
    return i32((__umulhi(u32(n), u32(by.magic)) + u32(n)) >> i32(by.shift));
}
DEVICE i64 divide(i64 n, const Divisor &by) {
    return i64((__umul64hi(u64(n), by.magic) + u64(n)) >> i32(by.shift));
}

// Returns n's remainder, and leaves the quotient in n.
template <class Index> DEVICE Index divmod(Index &n, const Divisor &by) {
    const Index quotient = divide(n, by), rest = n - quotient * Index(by.value);
    n = quotient;
    return rest;
}

template <int TENSORS> struct Axis {
    Divisor extent;
    i64 strides[TENSORS];
};

// Axis 0 is the innermost. Calls for several tensors share their divisions once inlined.
template <int RANK, int TENSORS, class Index>
DEVICE Index offset_at(const Axis<TENSORS> *axes, int tensor, Index index) {
    Index offset = 0;
#pragma unroll
    for (int a = 0; a < RANK - 1; a++)
        offset += divmod(index, axes[a].extent) * Index(axes[a].strides[tensor]);
    return offset + index * Index(axes[RANK - 1].strides[tensor]);
}

// Any rank, for general kernels.
template <int TENSORS>
DEVICE void add_offsets(const Axis<TENSORS> *axes, i64 rank, i64 index, i64 (&offsets)[TENSORS]) {
#pragma unroll 1
    for (int a = 0; a < rank; a++) {
        const i64 coordinate = divmod(index, axes[a].extent);
#pragma unroll
        for (int t = 0; t < TENSORS; t++) offsets[t] += coordinate * axes[a].strides[t];
    }
}
