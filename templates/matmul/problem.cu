// How a matmul kernel finds an element of one of its tensors.
#include "device/operands.cu"
#include "device/space.cu"
#include "matmul/params.h"

#pragma slot parameters

typedef Either<WIDE, i64, i32> Index;

constexpr int BIAS = FACTORS + (ROUTED != NOT_ROUTED), OUT = INPUTS;
constexpr bool SORTED = ROUTED == BY_IDS, GATHERS = SORTED || ROUTED == ROW_BY_ROW || WINDOWED;
constexpr int SUMS_AN_OUTPUT = GATED ? 2 : 1;

DEVICE i64 nested_offset(const Parameters &p, const Layout &layout, Index index) {
    Either<WIDE, u64, u32> rest = index;
    i64 offset = 0;
#pragma unroll 1
    for (int d = layout.first; d < layout.first + layout.count; d++) {
        const auto extent = decltype(rest)(p.modes[d].extent), quotient = rest / extent;
        offset += i64(rest - quotient * extent) * p.modes[d].stride;
        rest = quotient;
    }
    return offset + i64(rest) * layout.stride;
}

// Whether tensor I's rows or columns may have inner modes. Rows that are gathered always may.
template <int I> constexpr bool is_nested = NESTED >> I & 1;

template <int I> DEVICE i64 batch_offset(const Parameters &p, Index batch) {
    return nested_offset(p, p.matrices[I].batch, batch);
}

template <int I> DEVICE i64 row_offset(const Parameters &p, Index row) {
    const Layout &layout = p.matrices[I].rows;
    return is_nested<I> || (I == A && GATHERS) ? nested_offset(p, layout, row)
                                               : row * layout.stride;
}

// UNIT promises that the innermost stride is 1. A convolution's output channels are one mode.
template <int I, bool UNIT = false> DEVICE i64 column_offset(const Parameters &p, Index column) {
    const Layout &layout = p.matrices[I].columns;
    if (is_nested<I> && !(WINDOWED && I >= FACTORS)) return nested_offset(p, layout, column);
    return UNIT ? column : column * layout.stride;
}

template <int I> constexpr bool is_k_major = I == A ? A_K_MAJOR : B_K_MAJOR;
template <int I> constexpr int TILE_ROWS = I == A ? TILE_M : TILE_N;
DEVICE Index out_columns(const Parameters &p) { return Index(p.n) >> GATED; }

// Whether the kernel takes factor I's rows in another order than they are stored in.
template <int I> constexpr bool is_permuted = I == A ? SORTED || HALO : GATED || ROTARY;

// With HALO, each 64 rows are a patch. In an output 16 wide, rows 64 to 72 are 8 to 15 and 24.
template <class P> DEVICE Index row_in_patches(const P &p, Index row) {
    const Divisor &width = p.im2col_axes[0].rows;
    Index band = row / (PATCH_EDGE * PATCH_EDGE) * PATCH_EDGE;
    const Index left = divmod(band, width);
    return (band * PATCH_EDGE + row / PATCH_EDGE % PATCH_EDGE) * Index(width.value) + left +
           row % PATCH_EDGE;
}

// Where such a row is stored, in the factor and in every tensor that has its rows. A gated B of six
// rows is taken as 0, 3, 1, 4, 2, 5, and with the rotary embedding so is each head of six.
template <int I, class P> DEVICE Index stored_row(const P &p, Index row) {
    if constexpr (!is_permuted<I>)
        return row;
    else if constexpr (I == A && HALO)
        return row_in_patches(p, row);
    else if constexpr (I == A)
        return load_one(p.order + row);
    else if constexpr (ROTARY)
        return (divide(row >> 1, p.pairs) + (row & 1)) * Index(p.pairs.value) + (row >> 1);
    else
        return (row & 1) * out_columns(p) + (row >> 1);
}

// Of a tensor that the source takes for i32, and that with `wide` is i64.
template <int I> DEVICE i64 load_id(const Parameters &p, i64 offset, bool wide) {
    const i32 *const first = (const i32 *)p.arguments[I].data;
    return wide ? load_one((const i64 *)first + offset) : load_one(first + offset);
}
