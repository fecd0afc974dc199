// For expressions with coordinates or subscripts. A row is the innermost axis of the outputs'
// memory, and no vector of WIDTH elements crosses from one row to the next.
//
// A thread owns UNROLL vectors, THREADS apart. With STACKED it owns the same columns of UNROLL
// neighbouring rows, and works out only once what those rows share, such as a rotation's angles.
//
// With RAGGED, rows start at any alignment. Vectors then follow the alignment of the outputs, so a
// row's first and last may stick out of it, and only their lanes within it are stored. A warp pays
// for that if any of its threads must, so a band of rows numbers its inner vectors first, and
// leaves its edges to warps of their own.
//
// With LAYERED, ragged rows are cut along the outermost axis into UNROLL layers, and a thread owns
// the same place in each. The coordinates stand still along that axis, so what follows from them is
// worked out once.
#pragma slot constants

#include "device/space.cu"
#include "elementwise/evaluate.cu"
#include "elementwise/params.h"

typedef Either<WIDE, i64, i32> Index;

#pragma slot parameters

constexpr bool ONE_PLACE = STACKED || LAYERED; // a thread's vectors share their number

struct Place {
    Index starts[STRIDED]; // of the row
    Index column, length;  // the former is the first lane's
    bool real;             // else it repeats another vector, so that no load is in a branch

    DEVICE bool has(int lane) const {
        return !RAGGED || (column + lane >= 0 && column + lane < length);
    }
    DEVICE bool is_whole() const { return !RAGGED || (column >= 0 && column <= length - WIDTH); }
};

// Turns a vector's number into its row's, and gives its place in that row. A row's edges are its
// first vector and its last two, since it may end in either.
DEVICE Index take_ragged(const Parameters &p, Index &number) {
    const int shift = int(p.band_shift);
    const Index inner = Index(p.inner_vectors.value);
    Index row = divmod(number, p.row_vectors);
    const Index edge = row - (inner << shift), which = edge >> shift;
    const Index place = divmod(row, p.inner_vectors) + 1;
    number = (number << shift) + (edge < 0 ? row : edge - (which << shift));
    return edge < 0 ? place : which == 0 ? 0 : inner + which;
}

// The vectors are numbered along a row first. With STACKED, each number stands for a whole stack.
DEVICE Place place_of(const Parameters &p, Index first, int u) {
    Place at;
    Index number = ONE_PLACE ? first : first + u * THREADS;
    at.real = number < Index(p.vectors);
    if (!at.real) number = first;
    at.length = Index(p.axes[0].extent.value);
    if constexpr (RAGGED && RANK > 1) {
        at.column = take_ragged(p, number) * WIDTH;
        if (number >= Index(p.rows)) at.real = false, number = 0;
    } else {
        at.column = (RANK > 1 ? divmod(number, p.row_vectors) : number) * WIDTH;
    }
    Index row = 0;
    if constexpr (STACKED) {
        row = divmod(number, p.stacks) * UNROLL;
        at.real = row + u < Index(p.axes[1].extent.value);
        if (at.real) row += u;
    }
#pragma unroll
    for (int t = 0; t < STRIDED; t++) {
        constexpr int OUTER = RANK - 1 - STACKED;
        at.starts[t] = STACKED ? row * Index(p.axes[STACKED].strides[t]) : 0;
        if constexpr (OUTER > 0) at.starts[t] += offset_at<OUTER>(p.axes + 1 + STACKED, t, number);
    }
    if constexpr (RAGGED) at.column -= (at.starts[INPUTS] + Index(p.skew)) & (WIDTH - 1);
    if constexpr (LAYERED > 0) {
        at.real &= number < Index(p.all_rows) - u * Index(p.rows);
        const Index layer = at.real ? u * Index(p.axes[RANK - 1].extent.value) : 0;
#pragma unroll
        for (int t = 0; t < STRIDED; t++)
            if (t < TENSORS || t >= TENSORS + LAYERED)
                at.starts[t] += layer * Index(p.axes[RANK - 1].strides[t]);
    }
    return at;
}

// A lane outside the row takes the nearest one within.
template <int I> DEVICE Index offset_of(const Parameters &p, const Place &at, int lane) {
    constexpr access_kind access = Tensor<I>::access;
    Index column = at.column + lane;
    if (RAGGED && (I < TENSORS || access == ACCESS_GATHER))
        column = column < 0 ? 0 : column < at.length ? column : at.length - 1;
    return at.starts[I] + (access == ACCESS_SPLAT    ? 0
                           : access == ACCESS_GATHER ? column * Index(p.axes[0].strides[I])
                                                     : column);
}

// The N lanes from `first` on.
template <int N>
DEVICE void read_inputs(const Parameters &p, const Place &at, int first, Values<N> &values) {
    for_each<0, STRIDED>([&](auto tensor) {
        constexpr int I = tensor.value;
        const auto offset = [&](int lane) { return offset_of<I>(p, at, first + lane); };
        if constexpr (I >= TENSORS) {
            get<I>(values) = read_index<I, N>(p.arguments, offset);
        } else if constexpr (I < INPUTS) {
            if (Tensor<I>::access != ACCESS_ROW || at.is_whole()) {
                get<I>(values) = read<I, N>(p.arguments, offset);
            } else {
#pragma unroll
                for (int lane = 0; lane < N; lane++)
                    get<I>(values).at[lane] = load_one(data<I>(p.arguments) + offset(lane));
            }
        }
    });
}

// The lanes whose bits are set in `inside`, in the fewest aligned stores: each one is a request to
// the L2 cache.
template <class T, int N> DEVICE void store_part(T *to, const Vector<T, N> &lanes, u32 inside) {
    constexpr u32 ALL = (1u << N) - 1;
    if ((inside & ALL) == ALL) store(to, lanes), inside = 0;
    if constexpr (N > 1) {
        const auto halves = bit_cast<Vector<Vector<T, N / 2>, 2>>(lanes);
        store_part(to, halves.at[0], inside);
        store_part(to + N / 2, halves.at[1], inside >> N / 2);
    }
}

template <int N>
DEVICE void write_outputs(const Parameters &p, const Place &at, int first, Values<N> &values) {
    for_each<INPUTS, TENSORS>([&](auto output) {
        constexpr int I = output.value;
        const auto lanes = convert_all<Stored<I>>(get<I>(values));
        Stored<I> *const to =
            data<I>(p.arguments) + (N == 1 ? offset_of<I>(p, at, first) : at.starts[I] + at.column);
        if (N == 1 || at.is_whole()) {
            store(to, lanes);
        } else if constexpr (RAGGED) {
            if (at.column >= at.length) return;
            const Index remaining = at.length - at.column;
            const u32 inside = bits_between(at.column < 0 ? -int(at.column) : 0,
                                            remaining < N ? int(remaining) : N);
            store_part(to, lanes, inside);
        }
    });
}

// For a vector that fails a test which its first lane made for all: see src/codegen/lanes.h.
template <int ONE> DEVICE void take_lanes_singly(const Parameters &p, Index first, u64 vectors) {
#pragma unroll 1
    for (int i = 0; i < UNROLL * WIDTH; i++) {
        const Place at = place_of(p, first, i / WIDTH);
        if (!(vectors >> i / WIDTH & 1) || !at.has(i % WIDTH)) continue;
        Values<ONE> one;
        read_inputs(p, at, i % WIDTH, one);
        evaluate(one, p.arguments);
        write_outputs(p, at, i % WIDTH, one);
    }
}

// Rows of a stack hand on their memo. Whether the vector passed its tests.
template <int N> DEVICE bool evaluate_vector(const Parameters &p, Values<N> *values, int u) {
    Memo &memo = values[u];
    if (STACKED && u > 0) memo = values[u - 1];
    memo.first_row = !STACKED || u == 0;
    if (memo.first_row) memo.regular = true;
    evaluate(values[u], p.arguments);
    return memo.regular;
}

// A thread waits for each layer's loads in turn, so an SM needs many threads to keep memory busy.
constexpr int LAYERED_SM_THREADS = 1536;
constexpr int BLOCKS = LAYERED > 0 && THREADS >= 128 ? LAYERED_SM_THREADS / THREADS : 0;

KERNEL(THREADS, BLOCKS) elementwise_indexed(const __grid_constant__ Parameters p) {
    const Index first =
        Index(blockIdx.x) * (THREADS * (ONE_PLACE ? 1 : UNROLL)) + Index(threadIdx.x);
    pdl_sync();
    if (first >= Index(p.vectors)) return;

    Place places[UNROLL];
    Values<WIDTH> values[UNROLL];
    u64 irregular = 0;
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        places[u] = place_of(p, first, u);
        read_inputs(p, places[u], 0, values[u]);
    }
#pragma unroll
    for (int u = 0; u < UNROLL; u++) {
        const bool regular = evaluate_vector(p, values, u);
        irregular |= u64(places[u].real && !regular) << u;
        if (places[u].real && regular) write_outputs(p, places[u], 0, values[u]);
    }
    if constexpr (WIDTH > 1)
        if (irregular) take_lanes_singly<1>(p, first, irregular);
}
