// A row group owns one row. Each thread exponentiates a chunk of scores against that chunk's own
// maximum, so the row group needs one merge, after which every chunk has one factor to apply. With
// HELD a thread's only chunk stays in registers; otherwise the row is read a second time.
// With ACROSS, all this holds for each lane of a vector.
#pragma slot constants

#include "softmax/params.h"

#include "device/online.cu"
#include "device/row.cu"

constexpr int HIDES = INPUTS - 1; // the mask

constexpr int ROWS = ACROSS ? WIDTH : 1; // that a thread works on
static_assert(ROWS == 1 || !CAUSAL, "the rows of a vector would see different keys");

typedef Either<MASK_BYTES == 1, u8, u32> Mask;
typedef Online<real> Totals[ROWS];

template <int N> struct Scores {
    static constexpr int LANES = N;
    Vector<Stored<X>, N> x;
    Vector<Mask, N> hidden;
    Vector<real, N> scores, exponentials;
};

template <class T> DEVICE T exponential(T x) {
    if constexpr (is_half<Stored<X>> && same<T, f32>)
        return quick_decay(x);
    else
        return decay(x);
}

DEVICE Index visible_keys(const Parameters &p, const Row &row) {
    Index rest = divide(row.index, p.rows_a_query);
    return Index(clamp(divmod(rest, p.queries) + p.diagonal + 1, i64(0), p.length));
}

template <int N>
DEVICE void load_scores(const Parameters &p, const Row &row, Index column, Scores<N> &to) {
    to.x = row.take<X, N>(column);
    if constexpr (MASK_BYTES > 0) {
        to.hidden = row.take<HIDES, N, Mask>(column);
    } else if constexpr (MASK_BYTES < 0) {
        to.hidden.at[0] = p.mask_bytes == 0   ? 0
                          : p.mask_bytes == 1 ? row.take<HIDES, 1, u8>(column).at[0]
                                              : row.take<HIDES, 1, u32>(column).at[0];
    }
}

// Held rows that lie across memory merge their maxima before any exponential, and then their sums:
// with a row in each lane, rescaling at every merge would cost as much as the scores themselves.
constexpr bool MAX_FIRST = HELD && ACROSS && MODE != MODE_STEP;

template <int OP> DEVICE void merge_field(const Row &row, Totals &own) {
    Total<OP, real> fields[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) fields[r].value = OP == REDUCE_MAX ? own[r].max : own[r].sum;
    row.merge_rows(fields, OP == REDUCE_MAX);
#pragma unroll
    for (int r = 0; r < ROWS; r++) (OP == REDUCE_MAX ? own[r].max : own[r].sum) = fields[r].value;
}

DEVICE void take_chunk(const Parameters &p, const Row &row, Index visible, Index first,
                       Chunk<Scores> &chunk, Totals &own) {
    row.for_vectors(first, chunk, [&](auto &lanes, Position at) {
        load_scores(p, row, CAUSAL && at.column >= visible ? row.head : at.column, lanes);
    });
    // A vector outside the row repeats some of its scores, which only the sum must leave out. In a
    // second pass they may be results by now, so there it is hidden.
#pragma unroll
    for (int r = 0; r < ROWS; r++) own[r] = Online<real>::identity();
    row.for_vectors(first, chunk, [&](auto &lanes, Position at) {
#pragma unroll
        for (int lane = 0; lane < lanes.LANES; lane++) {
            const bool hidden = (!HELD && !at.inside) || (MASK_BYTES && lanes.hidden.at[lane]) ||
                                (CAUSAL && at.column + lane >= visible);
            const real score =
                convert_lane<real>(lanes.x, lane) * p.arguments[TENSORS + SCALE].number;
            lanes.scores.at[lane] = hidden ? -infinity<real>() : score;
            own[lane % ROWS].max = maximum(own[lane % ROWS].max, lanes.scores.at[lane]);
        }
    });
    if constexpr (MAX_FIRST) merge_field<REDUCE_MAX>(row, own);
    real from[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) from[r] = origin(own[r].max);
    row.for_vectors(first, chunk, [&](auto &lanes, Position at) {
        real sums[ROWS];
#pragma unroll
        for (int lane = 0; lane < lanes.LANES; lane++) {
            const real each = exponential(lanes.scores.at[lane] - from[lane % ROWS]);
            lanes.exponentials.at[lane] = each;
            sums[lane % ROWS] = lane < ROWS ? each : sums[lane % ROWS] + each;
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            if (at.inside) own[r].sum += sums[r];
    });
    if constexpr (MAX_FIRST) merge_field<REDUCE_SUM>(row, own);
}

// A hidden row gives zeros, and one that holds +inf gives NaN throughout.
DEVICE void put_chunk(const Row &row, Index first, Chunk<Scores> &chunk, const Totals &own,
                      const Totals &totals) {
    real factor[ROWS], from[ROWS], log_sum[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        const Online<real> total = totals[r];
        const bool hidden = total.max == -infinity<real>();
        const real divisor = MODE == MODE_STEP ? 1 + (total.max - total.max) : total.sum;
        factor[r] = hidden      ? 0
                    : MAX_FIRST ? reciprocal(divisor)
                                : correction(own[r].max, total.max) / divisor;
        from[r] = origin(total.max);
        log_sum[r] = hidden ? infinity<real>() : log(total.sum);
    }
    row.for_vectors(first, chunk, [&](auto &lanes, Position at) {
        auto results = lanes.scores;
#pragma unroll
        for (int lane = 0; lane < lanes.LANES; lane++)
            results.at[lane] =
                MODE == MODE_LOG_SOFTMAX
                    ? lanes.scores.at[lane] - from[lane % ROWS] - log_sum[lane % ROWS]
                    : lanes.exponentials.at[lane] * factor[lane % ROWS];
        if (at.inside) row.put<INPUTS + OUT>(at.column, convert_all<Stored<INPUTS + OUT>>(results));
    });
}

template <int M = MODE> DEVICE Online<real> running_state(const Row &row, int r) {
    if constexpr (M == MODE_STEP)
        return {load_one(row.own<RUNNING_MAX *(M == MODE_STEP)>(r)),
                load_one(row.own<RUNNING_SUM *(M == MODE_STEP)>(r))};
    else
        return Online<real>::identity();
}

template <int FIRST = INPUTS + LSE>
DEVICE void put_state(const Row &row, int r, Online<real> before, Online<real> total) {
    if constexpr (TENSORS - FIRST == 1) {
        if (row.arguments[INPUTS + LSE].data) store_one(row.own<FIRST>(r), log_sum_exp(total));
    } else {
        const bool hidden = total.max == -infinity<real>();
        store_one(row.own<FIRST>(r), total.max);
        store_one(row.own<FIRST + NEW_SUM - NEW_MAX>(r), total.sum);
        store_one(row.own<FIRST + CORRECTION - NEW_MAX>(r),
                  hidden ? 0 : correction(before.max, total.max));
    }
}

KERNEL(THREADS, BLOCKS) softmax_rows(const __grid_constant__ Parameters p) {
    Row row(p);
    const Index visible = CAUSAL ? visible_keys(p, row) : 0;
    pdl_sync();

    Chunk<Scores> chunk;
    Totals own, before, totals;
    if constexpr (HELD) {
        take_chunk(p, row, visible, row.first_chunk(), chunk, own);
    } else {
        Online<real, f64> so_far[ROWS]; // an f32 sum would drift on a long row
#pragma unroll
        for (auto &each : so_far) each = Online<real, f64>::identity();
        row.for_chunks([&](Index first) {
            take_chunk(p, row, visible, first, chunk, own);
#pragma unroll
            for (int r = 0; r < ROWS; r++) so_far[r] = merge(so_far[r], own[r]);
        });
#pragma unroll
        for (int r = 0; r < ROWS; r++) own[r] = {so_far[r].max, real(so_far[r].sum)};
    }

    // Only the leader reads the running state, so that the new state may take its place.
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
        before[r] = Online<real>::identity();
        if (MODE == MODE_STEP && row.leads()) before[r] = running_state(row, r);
        totals[r] = MODE == MODE_STEP ? merge(own[r], before[r]) : own[r];
    }
    if constexpr (ACROSS && !MAX_FIRST)
        row.merge_rows(totals);
    else if constexpr (!ACROSS)
        totals[0] = row.merged(totals[0]);
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        if (totals[r].max < p.arguments[TENSORS + MASKED_BELOW].number)
            totals[r] = Online<real>::identity();
    if (row.spare) return;
    if (row.leads()) {
#pragma unroll
        for (int r = 0; r < ROWS; r++) put_state(row, r, before[r], totals[r]);
    }

    if constexpr (HELD) {
        put_chunk(row, row.first_chunk(), chunk, own, totals);
    } else {
        row.for_chunks([&](Index first) {
            Chunk<Scores> again; // or the first pass's head and tail would keep their registers
            take_chunk(p, row, visible, first, again, own);
            put_chunk(row, first, again, own, totals);
        });
    }
}
