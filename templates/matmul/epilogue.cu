// From accumulators to outputs. With SPLIT, they go to the split-K partials instead.
#include "device/functions.cu"
#include "matmul/rotary.cu"

// The spec's epilogue. The output stands for acc, and given_0 for gate.
template <int N>
DEVICE void evaluate(Values<N> &values, int lane, const Argument *arguments, real given_0) {
#pragma slot expressions
}

// Where the epilogue's tensors have one batch, or one row of it.
struct Offsets {
    i64 of[STRIDED];
};

DEVICE Offsets batch_offsets(const Parameters &p, Index batch) {
    Offsets offsets;
    for_each<BIAS, STRIDED>([&](auto i) { offsets.of[i.value] = batch_offset<i.value>(p, batch); });
    return offsets;
}

// Rows and columns outside the tile's part of the output read the first, so that no load is in a
// branch.
DEVICE Offsets row_offsets(const Parameters &p, const Tile &tile, Offsets offsets, Index row) {
    row = stored_row<A>(p, row < rows_of<A>(p, tile) ? row : 0);
    for_each<BIAS, STRIDED>([&](auto i) { offsets.of[i.value] += row_offset<i.value>(p, row); });
    return offsets;
}

template <int I> DEVICE bool is_given(const Parameters &p) {
    return !LINEAR || I != BIAS || HAS_BIAS > 0 || (HAS_BIAS < 0 && p.arguments[I].data);
}

// Whether tensor I has a column for each sum of a gated product, and not for each output.
template <int I> constexpr bool is_paired = GATED && (I == BIAS || OUTER_SCALES >> I & 1);

// What the epilogue reads for N neighbouring sums. With BIASED, those have their bias already.
template <int N, bool BIASED = false> struct Inputs {
    static constexpr int OUTPUTS = N / SUMS_AN_OUTPUT;
    static_assert(N % SUMS_AN_OUTPUT == 0, "a thread has both sums of a gated output");

    Values<OUTPUTS> values, of_gate;

    // `column` is that of the first sum.
    DEVICE void take(const Parameters &p, const Offsets &row, Index column) {
        column >>= GATED;
        for_each<BIAS, STRIDED>([&](auto tensor) {
            constexpr int I = tensor.value;
            const auto from = [&](Index first) {
                return [&, first](int lane) {
                    const Index inside = column + lane < out_columns(p) ? column + lane : 0;
                    return row.of[I] +
                           column_offset<I, Tensor<I>::access == ACCESS_ROW>(p, first + inside);
                };
            };
            if constexpr (I < INPUTS) {
                if ((BIASED && I == BIAS) || !is_given<I>(p)) return;
                if constexpr (is_paired<I>)
                    get<I>(of_gate) = read<I, OUTPUTS>(p.arguments, from(0));
                get<I>(values) =
                    read<I, OUTPUTS>(p.arguments, from(is_paired<I> ? out_columns(p) : 0));
            } else if constexpr (I >= TENSORS) {
                get<I>(values) = read_index<I, OUTPUTS>(p.arguments, from(0));
            }
        });
    }

    // The scales meet each other first, since a huge one may make up for a tiny one.
    static DEVICE real scale_and_add_bias(const Parameters &p, real sum, Values<OUTPUTS> &own,
                                          int lane) {
        real scale = 1;
        for_each<BIAS, INPUTS>([&](auto tensor) {
            if constexpr (OUTER_SCALES >> tensor.value & 1)
                scale *= scale_value(get<tensor.value>(own).at[lane]);
        });
        if constexpr (OUTER_SCALES != 0) sum *= scale;
        if constexpr (LINEAR && !BIASED)
            if (is_given<BIAS>(p)) sum += convert_lane<real>(get<BIAS>(own), lane);
        return sum;
    }

    template <class Sum>
    DEVICE Vector<Stored<OUT>, OUTPUTS> finish(const Parameters &p, const Sum *accum) {
#pragma unroll
        for (int lane = 0; lane < OUTPUTS; lane++) {
            const Sum *const sums = accum + lane * SUMS_AN_OUTPUT;
            const real gate = GATED ? scale_and_add_bias(p, real(sums[0]), of_gate, lane) : 0;
            get<OUT>(values).at[lane] = scale_and_add_bias(p, real(sums[GATED]), values, lane);
            evaluate(values, lane, p.arguments, gate);
        }
        return convert_all<Stored<OUT>>(get<OUT>(values));
    }
};

// To the output's row at `out`, as far as the lanes are inside it.
template <int N>
DEVICE void store_lanes(const Parameters &p, Stored<OUT> *out, Index column,
                        const Vector<Stored<OUT>, N> &lanes) {
    if constexpr (Tensor<OUT>::access == ACCESS_ROW) {
        if (column < out_columns(p)) store(out + column_offset<OUT, true>(p, column), lanes);
    } else {
#pragma unroll
        for (int lane = 0; lane < N; lane++)
            if (column + lane < out_columns(p))
                store_one(out + column_offset<OUT>(p, column + lane), lanes.at[lane]);
    }
}

DEVICE Accum *partials_row(const Parameters &p, Index split, Index batch, Index row) {
    const auto batches = p.tiles.batches.value * p.tiles.interleaved.value;
    return (Accum *)p.partials + ((split * batches + batch) * p.m + row) * partials_pitch(p.n);
}

// Two neighbouring sums, with what they need from memory. With ROTARY they are a pair, and are
// rounded as the output is before they turn, as they would be for rotate.cu.
template <class P, int RUN = ROTARY ? 1 : 2> struct TwoSums {
    Inputs<RUN> inputs;

    DEVICE void take(const P &p, const Tile &, const Offsets &offsets, Index, Index first) {
        inputs.take(p, offsets, first);
    }
    template <class Sum> DEVICE void finish(const P &p, i64 out, Index first, const Sum *sums) {
        store_lanes(p, data<OUT>(p.arguments) + out, first >> GATED, inputs.finish(p, sums));
    }
};

template <class P> struct TwoSums<P, 1> {
    RotaryPairs<1, P> pair;
    Inputs<SUMS_AN_OUTPUT> inputs[2];

    DEVICE void take(const P &p, const Tile &tile, const Offsets &offsets, Index row, Index first) {
        Index head = first < p.n ? first / 2 : 0;
        const Index within = divmod(head, p.pairs);
        pair.take(p, tile.batch, row, head, within);
        inputs[0].take(p, offsets, pair.column);
        inputs[1].take(p, offsets, pair.column + Index(p.pairs.value));
    }
    template <class Sum> DEVICE void finish(const P &p, i64 out, Index first, const Sum *sums) {
        if (first < p.n)
            pair.finish(p, out, convert_all<real>(inputs[0].finish(p, sums)),
                        convert_all<real>(inputs[1].finish(p, sums + 1)));
    }
};

// Writes COUNT vectors of one row, APART columns apart. `accum(i)` points at vector i's.
template <int N, int COUNT, int APART, bool PARTIAL = SPLIT, class P, class Accumulated>
DEVICE void deliver(const P &p, const Tile &tile, const Offsets &batch, Index row, Index first,
                    const Accumulated &accum) {
    if (row >= rows_of<A>(p, tile)) return;
    if constexpr (PARTIAL) {
        Accum *const partials = partials_row(p, tile.split, tile.batch, row);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            Vector<Accum, N> lanes;
#pragma unroll
            for (int lane = 0; lane < N; lane++) lanes.at[lane] = accum(i)[lane];
            if (first + i * APART < Index(p.n)) store(partials + first + i * APART, lanes);
        }
    } else if constexpr (ROTARY) {
        static_assert(!ROTARY || COUNT == 1, "only the kernels for few rows turn their sums");
        const Offsets offsets = row_offsets(p, tile, batch, row);
        TwoSums<P> pairs[N / 2];
#pragma unroll
        for (int i = 0; i < N; i += 2) pairs[i / 2].take(p, tile, offsets, row, first + i);
#pragma unroll
        for (int i = 0; i < N; i += 2)
            pairs[i / 2].finish(p, offsets.of[OUT], first + i, accum(0) + i);
    } else {
        const Offsets offsets = row_offsets(p, tile, batch, row);
        Stored<OUT> *const out = data<OUT>(p.arguments) + offsets.of[OUT];
        Inputs<N> inputs[COUNT];
#pragma unroll
        for (int i = 0; i < COUNT; i++) inputs[i].take(p, offsets, first + i * APART);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const Index column = first + i * APART;
            store_lanes(p, out, column >> GATED, inputs[i].finish(p, accum(i)));
        }
    }
}
