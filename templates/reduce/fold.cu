// A row group owns one output, or with ACROSS one for each lane. Each thread folds its chunks into
// one partial result a lane, and the group then merges them. When several blocks share a row, each
// leaves its result for reduce/finish.cu. The order is fixed, so every run gives the same bits.
#pragma slot constants

#include "reduce/result.cu"

typedef Either<TERMS == TERMS_REAL, real, Running<real>> Term;
typedef Running<Either<IN_F64, f64, real>> Accumulator;
typedef PartialOf<Accumulator, Index> Partial;

// The spec's map. vN is operand N.
template <int N> DEVICE Term mapped(Values<N> &values, int lane, const Argument *arguments) {
#pragma slot map
}

template <class T> DEVICE T term_of(T value) {
    if constexpr (OP == REDUCE_MAX_ABS)
        return fabs(value);
    else if constexpr (OP == REDUCE_ANY || OP == REDUCE_ALL)
        return value != 0;
    else
        return value;
}

// Terms come to one partial result in rising order, so a tie stays with the earlier.
template <class P, class T> DEVICE void fold(P &partial, T term, Index column) {
    if constexpr (FINDS_INDEX) {
        const bool wins = beats<OP>(term, partial.value);
        partial = {wins ? term : partial.value, wins ? column : partial.index};
    } else {
        partial = merge(partial, P{term});
    }
}

// Looking for an index along a row, whole vectors compete, and only the winner's lanes are told
// apart at the end.
constexpr bool BY_VECTORS = FINDS_INDEX && !ACROSS && WIDTH > 1;
constexpr int PARTIALS = BY_VECTORS || (SCALED && !ACROSS) ? 1 : WIDTH;

template <int N>
DEVICE void fold_lanes(const Row &row, Values<N> &values, Position at, Partial *into) {
    const Accumulator identity = Partial::identity().value;
    if constexpr (BY_VECTORS) {
        Total<OP == REDUCE_ARGMAX ? REDUCE_MAX : REDUCE_MIN, Term> best = {
            mapped(values, 0, row.arguments)};
#pragma unroll
        for (int lane = 1; lane < N; lane++)
            best = merge(best, {mapped(values, lane, row.arguments)});
        fold(*into, Accumulator(at.inside ? best.value : identity), at.column);
    } else if constexpr (SCALED) {
        constexpr int RUN = ACROSS ? 1 : N < 4 ? N : 4; // lanes between normalisations
#pragma unroll
        for (int first = 0; first < N; first += RUN) {
            auto run = as_factor(mapped(values, first, row.arguments));
#pragma unroll
            for (int lane = first + 1; lane < first + RUN; lane++)
                run = unnormalised_product(run, as_factor(mapped(values, lane, row.arguments)));
            fold(into[ACROSS ? first : 0], at.inside ? run : identity, at.column);
        }
    } else {
#pragma unroll
        for (int lane = 0; lane < N; lane++) {
            const Accumulator term = term_of(mapped(values, lane, row.arguments));
            fold(into[lane], at.inside ? term : identity, at.column);
        }
    }
}

template <class P> DEVICE void find_lane(const Row &row, P &winner) {
    const Index column = winner.index;
    if (column < row.head || column >= row.head + row.vectors * WIDTH) return; // head or tail
    Values<WIDTH> values;
    take_inputs<~0u>(row, column, values);
    Accumulator terms[WIDTH];
#pragma unroll
    for (int lane = 0; lane < WIDTH; lane++) terms[lane] = mapped(values, lane, row.arguments);
#pragma unroll
    for (int lane = WIDTH - 1; lane >= 0; lane--)
        if (!beats<OP>(winner.value, terms[lane])) winner.index = column + lane;
}

// The one reader. Past the row's end, CHECKS_BRANCH skips the load, and CHECKS_MASK loads the row's
// first vector and folds the identity in its place. With CHECKS_NONE nothing is past the end.
DEVICE void fold_chunk(const Row &row, Index first, Partial *lanes, Partial &head_tail) {
    Chunk<AllValues> chunk;
    row.for_vectors<CHECKS == CHECKS_NONE>(first, chunk, [&](auto &values, Position at) {
        if (CHECKS != CHECKS_BRANCH || at.inside) take_inputs<~0u, 1>(row, at.column, values);
    });
    end_loads();
    row.for_vectors<CHECKS == CHECKS_NONE>(first, chunk, [&](auto &values, Position at) {
        constexpr bool is_vector = same<decltype(&values), Values<WIDTH> *>;
        if (CHECKS != CHECKS_BRANCH || at.inside)
            fold_lanes(row, values, at, is_vector ? lanes : &head_tail);
    });
}

KERNEL(THREADS) reduce_fold(const __grid_constant__ Parameters p) {
    constexpr int RESULTS = ACROSS ? WIDTH : 1;
    Row row(p);
    Partial lanes[PARTIALS], head_tail = Partial::identity();
#pragma unroll
    for (Partial &lane : lanes) lane = head_tail;
    row.prefetch_first_chunk<~0u>();
    pdl_sync();
    row.for_chunks([&](Index first) { fold_chunk(row, first, lanes, head_tail); });

#pragma unroll
    for (int half = PARTIALS / 2; half >= RESULTS; half /= 2)
#pragma unroll
        for (int lane = 0; lane < half; lane++)
            lanes[lane] = merge(lanes[lane], lanes[lane + half]);
    if constexpr (RAGGED) lanes[0] = merge(lanes[0], head_tail);
    if constexpr (RESULTS > 1 && sizeof(lanes) <= 2 * ROW_PARTIAL_BYTES) {
        row.merge_rows(lanes); // which has that much shared memory for each thread
    } else {
#pragma unroll
        for (int lane = 0; lane < RESULTS; lane++) lanes[lane] = row.merged(lanes[lane]);
    }
    if (row.spare || !row.leads()) return;
    if constexpr (BY_VECTORS) find_lane(row, lanes[0]);

    if (row.splits > 1) {
#pragma unroll
        for (int lane = 0; lane < RESULTS; lane++)
            store_one((SplitResult *)p.partials + i64(row.number(lane)) * row.splits + row.split,
                      widened<SplitResult>(lanes[lane]));
        return;
    }
    Vector<Stored<OUT>, RESULTS> results;
#pragma unroll
    for (int lane = 0; lane < RESULTS; lane++) results.at[lane] = result_of(lanes[lane], p.length);
    row.put<OUT>(0, results);
}
