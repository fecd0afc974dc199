// From a row's weighted sums to its place in `out`, or to scratch memory when the keys are split.
#include "attention/problem.cu"
#include "device/mma.cu"

static_assert(sizeof(Online<f32>) == PARTIAL_TOTAL_BYTES, "the host gives other scratch memory");

// Writes `lse`, if this thread leads the row. Gives the factor for the sums: 0 for a hidden row.
DEVICE f32 conclude(const Parameters &p, Sequence sequence, const Row &row, Online<f32> total,
                    bool leads) {
    const bool hidden =
        total.sum == 0 || (total.sum > 0 && total.max < p.arguments[MASKED_BELOW_AT].number);
    Online<f32> all = total;
    if (SINKS && sequence.index >= 0)
        all = merge(hidden ? Online<f32>::identity() : total,
                    Online<f32>{load_entry<f32, SINKS>(p, 0, row.head), 1});
    if (leads && row.exists && p.arguments[LSE_AT].data)
        store_one(row_of<LSE_AT>(p, sequence, row),
                  hidden && !SINKS ? -infinity<f32>() : all.max + log(all.sum));
    if (hidden) return 0;
    f32 factor = reciprocal(all.sum);
    if (SINKS) factor *= correction(total.max, all.max);
    if (V_SCALE) factor *= load_entry<f32, V_SCALE>(p, sequence.index, divide(row.head, p.group));
    return factor;
}

// A mean of finite values is finite, though weights that were rounded up may say otherwise.
DEVICE f32 normalised(f32 sum, f32 factor) {
    const f32 mean = sum * factor;
    if constexpr (same<Stored<OUT_AT>, f16> && !V_SCALE)
        if (fabs(mean) > 65504 && fabs(mean) < infinity<f32>()) return copysign(65504.0f, mean);
    return factor == 0 ? 0 : mean;
}

DEVICE i64 partial_index(const Parameters &p, Sequence sequence, const Row &row, Index split) {
    return sequence.first_partial(p, row.head, row.query) + split;
}

// As `conclude`; with several splits it stores the partial total, whose sums need no factor.
DEVICE f32 settle(const Parameters &p, const Place &place, const Row &row, Online<f32> total,
                  bool leads) {
    if (place.sequence.splits(p) == 1) return conclude(p, place.sequence, row, total, leads);
    if (leads && row.exists)
        store((Online<f32> *)p.partial_totals + partial_index(p, place.sequence, row, place.split),
              Vector<Online<f32>, 1>{{total}});
    return 1;
}

// Takes one row's sums, N adjacent columns at a time.
template <bool PARTIAL> struct RowWriter {
    Either<PARTIAL, f32, Stored<OUT_AT>> *to;
    f32 factor;
    int width;

    DEVICE RowWriter(const Parameters &p, const Place &place, const Row &row, f32 factor)
        : factor(factor), width(row.exists ? int(p.dv) : 0) {
        if constexpr (PARTIAL)
            to =
                (f32 *)p.partial_values + partial_index(p, place.sequence, row, place.split) * p.dv;
        else
            to = row_of<OUT_AT>(p, place.sequence, row);
    }

    // Counts columns from this one on, with an address that is worked out once.
    DEVICE void skip(int columns) { to = (decltype(to))held(to + columns), width -= columns; }

    template <int N> DEVICE void put(int column, Vector<f32, N> accum) const {
#pragma unroll
        for (f32 &sum : accum.at) sum = PARTIAL ? sum : normalised(sum, factor);
        if (column < width)
            store(to + column, convert_all<Either<PARTIAL, f32, Stored<OUT_AT>>>(accum));
    }
};

// Four columns of a row, over some of its keys.
struct Partial {
    Online<f32> total;
    Vector<f32, 4> accum;
};

// The maximum comes first, so that no exponential waits for another.
template <int N> DEVICE Partial merge(const Partial (&parts)[N]) {
    Partial all = {{parts[0].total.max, 0}, {}};
#pragma unroll
    for (int n = 1; n < N; n++) all.total.max = fmax(all.total.max, parts[n].total.max);
#pragma unroll
    for (const Partial &part : parts) {
        const f32 factor = correction(part.total.max, all.total.max);
        all.total.sum = fma(part.total.sum, factor, all.total.sum);
#pragma unroll
        for (int i = 0; i < 4; i++)
            all.accum.at[i] = fma(part.accum.at[i], factor, all.accum.at[i]);
    }
    return all;
}

// Adds a chunk to those above it, in the one way that batch invariance allows.
struct Fold {
    Online<f32> total;
    f32 above_factor, own_factor;

    DEVICE Fold(Online<f32> above, Online<f32> own) {
        total.max = fmax(above.max, own.max);
        above_factor = correction(above.max, total.max);
        own_factor = correction(own.max, total.max);
        total.sum = add(above.sum, own.sum);
    }

    DEVICE f32 add(f32 above, f32 own) const { return fma(own, own_factor, above * above_factor); }
};
