// A spec's expressions, and how a row group works out the reductions in them.
#include "rowwise/params.h"

#include "device/row.cu"
#include "rowwise/partials.cu"

// A sum of equal terms with so few significant bits is exact, if they all fit the registers.
constexpr __device__ PartialForm mean_form(int bits) {
    constexpr i64 MOST =
        i64(THREADS) * UNROLL * (CLUSTERED ? PORTABLE_CLUSTER : 1) * (RAGGED ? 2 * WIDTH : 1);
    const int spare_bits = (sizeof(real) == 4 ? 24 : 53) - bits;
    return HELD && spare_bits > 4 && MOST <= 1LL << spare_bits ? PLAIN : MEAN_OF_VALUES;
}

template <int O, u32 INPUT_BITS, PartialForm F> struct Reduces {
    static constexpr int OP = O;
    static constexpr u32 READS = INPUT_BITS;
    static constexpr PartialForm FORM = F;
    typedef Pair<F, O, real> Partial;
};
template <int R> struct Reduction;

#pragma slot reductions

constexpr u32 OUTPUTS = (~0u >> (32 - TENSORS)) & (~0u << INPUTS);

template <int R = 0> constexpr __device__ int widest_partial() {
    if constexpr (R == REDUCTIONS)
        return sizeof(real);
    else
        return Reduction<R>::FORM == PLAIN ? widest_partial<R + 1>() : 2 * sizeof(real);
}

// Inputs that no reduction needs are read last, which leaves their registers free until then. A
// thread with one vector has room, and would rather not wait twice.
constexpr u32 EARLY_INPUTS = HELD && UNROLL == 1 && INPUTS <= 4 ? ~0u : REDUCED_INPUTS;

// The spec's expressions: what reduction R runs over, and the outputs. vN is operand N.
template <int R, int N>
DEVICE real term(Values<N> &values, int lane, const Argument *arguments, const real *totals) {
#pragma slot terms
}

template <int N>
DEVICE void evaluate(Values<N> &values, int lane, const Argument *arguments, const real *totals) {
#pragma slot expressions
}

template <u32 WANTED> DEVICE void take_chunk(const Row &row, Index first, Chunk<AllValues> &chunk) {
    row.for_vectors(first, chunk, [&](auto &values, Position at) {
        take_inputs<WANTED>(row, at.column, values);
    });
}

template <int R, int N>
DEVICE auto fold_lanes(const Row &row, Index column, Values<N> &values, const real *totals) {
    take_inputs<0>(row, column, values); // linear indices are cheaper to work out than to hold
    Vector<real, N> terms;
#pragma unroll
    for (int lane = 0; lane < N; lane++)
        terms.at[lane] = term<R>(values, lane, row.arguments, totals);
    return partial_of<Reduction<R>::FORM, Reduction<R>::OP>(terms);
}

template <int R>
DEVICE auto fold_chunk(const Row &row, Index first, Chunk<AllValues> &chunk, const real *totals) {
    const auto identity = Reduction<R>::Partial::identity();
    auto total = identity;
    row.for_vectors(first, chunk, [&](auto &values, Position at) {
        auto part = fold_lanes<R>(row, at.column, values, totals);
        part.first = at.inside ? part.first : identity.first;
        if constexpr (Reduction<R>::FORM != PLAIN)
            part.second = at.inside ? part.second : identity.second;
        total = merge(total, part);
    });
    return total;
}

// BYTES is the size of the largest partial result that the kernel merges.
template <int R, int BYTES = widest_partial()>
DEVICE real reduce(Row &row, Chunk<AllValues> &chunk, const real *totals) {
    auto own = Reduction<R>::Partial::identity();
    if constexpr (HELD) {
        own = fold_chunk<R>(row, row.first_chunk(), chunk, totals);
    } else {
        auto so_far = own.template as<f64>(); // an f32 sum would drift on a long row
        row.for_chunks([&](Index first) {
            take_chunk<Reduction<R>::READS>(row, first, chunk);
            so_far = merge(so_far, fold_chunk<R>(row, first, chunk, totals).template as<f64>());
        });
        own = so_far.template as<real>();
    }
    return result_of(row.merged<BYTES>(own), row.rows.length);
}
