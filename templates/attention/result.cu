// From a row's weighted sums to its place in `out`, or to scratch memory when the keys are split.
#include "attention/problem.cu"

// Writes `lse`, if this thread leads the row. Gives the factor for the sums: 0 for a hidden row.
DEVICE f32 conclude(const Problem &p, Index batch, const Row &row, Online<f32> total, bool leads) {
    const bool hidden =
        total.sum == 0 || (total.sum > 0 && total.max < p.arguments[MASKED_BELOW].number);
    if (leads && row.exists && p.arguments[LSE].data)
        store_one(row_of<LSE>(p, batch, row),
                  hidden ? -infinity<f32>() : total.max + log(total.sum));
    return hidden ? 0 : reciprocal(total.sum);
}

// A mean of finite values is finite, though weights that were rounded up may say otherwise.
DEVICE f32 normalised(f32 sum, f32 factor) {
    const f32 mean = sum * factor;
    if constexpr (same<Element, f16>)
        if (fabs(mean) > 65504 && fabs(mean) < infinity<f32>()) return copysign(65504.0f, mean);
    return factor == 0 ? 0 : mean;
}

DEVICE i64 parking_place(const Problem &p, Index batch, const Row &row, Index split) {
    return ((batch * p.heads + row.head) * p.queries + row.query) * p.splits.value + split;
}

// Takes one row's sums, N adjacent columns at a time.
struct Outlet {
    void *to;
    f32 factor;
    bool parks;
    int width;

    DEVICE Outlet(const Problem &p, Index batch, const Row &row, Online<f32> total, bool leads,
                  Index split, bool parks)
        : parks(parks), width(row.exists ? int(p.dv) : 0) {
        const i64 place = parking_place(p, batch, row, split);
        if (parks && leads && row.exists)
            store(p.parked_totals + place, Vector<Online<f32>, 1>{{total}});
        to = parks ? (void *)(p.parked_values + place * p.dv) : row_of<OUT>(p, batch, row);
        factor = parks ? 1 : conclude(p, batch, row, total, leads);
    }

    template <int N> DEVICE void put(int column, Vector<f32, N> sums) const {
        if (column >= width) return;
        if (parks) return store((f32 *)to + column, sums);
#pragma unroll
        for (f32 &sum : sums.at) sum = normalised(sum, factor);
        store((Element *)to + column, convert_all<Element>(sums));
    }
};

// Four columns of a row, over some of its keys.
struct Partial {
    Online<f32> total;
    Vector<f32, 4> sums;
};

DEVICE Partial merge(Partial a, const Partial &b) {
    const f32 max = fmax(a.total.max, b.total.max);
    const f32 first = correction(a.total.max, max), second = correction(b.total.max, max);
#pragma unroll
    for (int i = 0; i < 4; i++) a.sums.at[i] = fma(a.sums.at[i], first, b.sums.at[i] * second);
    return {{max, fma(a.total.sum, first, b.total.sum * second)}, a.sums};
}
