// How a row group walks its row. The row is cut into vectors of WIDTH elements, and a thread takes
// them a chunk at a time: UNROLL vectors, `group` apart.
//
// With RAGGED, a row starts and ends at any alignment. Its head is the elements before the first
// aligned vector, and its tail those after the last; the group's first threads take one of each.
// With ACROSS, a vector's lanes lie in WIDTH neighbouring rows, which then share a row group.
#include "device/operands.cu"
#include "device/row_group.cu"

#pragma slot parameters

// Outside the row, `column` repeats a part of it: a load in a branch would wait for the one before.
struct Position {
    Index column;
    bool inside;
};

template <template <int> class Lanes> struct Chunk {
    Lanes<WIDTH> vectors[UNROLL];
    Lanes<1> head_tail[2];
};

template <int RANK>
DEVICE Index offset_among(const Axis<STRIDED> *axes, i64 rank, int tensor, Index index) {
    if constexpr (RANK > 0) {
        return offset_at<RANK>(axes, tensor, index);
    } else {
        Index offset = 0;
#pragma unroll 1
        for (int a = 0; a < rank; a++)
            offset += divmod(index, axes[a].extent) * Index(axes[a].strides[tensor]);
        return offset;
    }
}

struct Row : RowGroup {
    static constexpr int STEP = ACROSS ? 1 : WIDTH; // columns from one vector to the next

    const Parameters &rows;
    const Argument *arguments;
    Index starts[STRIDED];
    Index head, vectors, tail;

    DEVICE Row(const Parameters &p, Index block = Index(blockIdx.x))
        : RowGroup(p.groups, block), rows(p), arguments(p.arguments) {
        Index lead = 0;
#pragma unroll
        for (int t = 0; t < STRIDED; t++) {
            starts[t] = offset_among<OUTER_RANK>(outer(), rows.outer_rank, t, number(0));
            if (t == rows.lead) lead = starts[t];
        }
        head = RAGGED ? (Index(rows.skew) - lead) & (WIDTH - 1) : 0;
        vectors = Index(Either<WIDE, u64, u32>(Index(rows.length) - head) / STEP);
        tail = Index(rows.length) - head - vectors * STEP;
    }

    DEVICE const Axis<STRIDED> *outer() const {
        return rows.axes + (INNER_RANK ? INNER_RANK : rows.inner_rank);
    }

    // Which row a vector's lane is in.
    DEVICE Index number(int lane) const { return ACROSS ? index * WIDTH + lane : index; }

    // A chunk goes by its first vector. With RAGGED, a row has at least WIDTH vectors.
    DEVICE Index first_chunk() const { return Index(split) * UNROLL * group + member; }

    template <class Body> DEVICE void for_chunks(const Body &body) const {
        const Index apart = Index(splits) * UNROLL * group;
#pragma unroll 1
        for (Index first = first_chunk(); first < vectors; first += apart) body(first);
    }

    // Calls body(lanes, piece) for each part of a chunk. WHOLE promises that none is outside.
    template <bool WHOLE = false, class C, class Body>
    DEVICE void for_vectors(Index first, C &chunk, const Body &body) const {
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const Index vector = first + u * group;
            const bool inside = WHOLE || vector < vectors;
            body(chunk.vectors[u], Position{head + (inside ? vector : 0) * STEP, inside});
        }
        if constexpr (RAGGED) {
            if (first >= WIDTH) return;
            body(chunk.head_tail[0], Position{first, first < head});
            body(chunk.head_tail[1],
                 Position{first < tail ? head + vectors * STEP + first : 0, first < tail});
        }
    }

    template <int I, int N> DEVICE Index offset(Index column, int lane) const {
        const Index lane_stride = Index((ACROSS ? outer() : rows.axes)->strides[I]);
        if constexpr (!ACROSS && INNER_RANK == 1 && Tensor<I>::access == ACCESS_ROW)
            return starts[I] + column;
        else
            return starts[I] + offset_among<INNER_RANK>(rows.axes, rows.inner_rank, I, column) +
                   lane * lane_stride;
    }

    template <int I, int N, class T = Stored<I>, bool ONCE = false>
    DEVICE Vector<T, N> take(Index column) const {
        return read<I, N, T, ONCE>(arguments, [&](int lane) { return offset<I, N>(column, lane); });
    }

    // Blocks that may start while the kernel before drains ask for their first chunk before they
    // wait for it. Later blocks would only ask twice.
    template <u32 WANTED> DEVICE void prefetch_first_chunk() const {
        constexpr u32 EARLY_THREADS = 1 << 17; // half of what the largest GPUs run at once
        if (u64(blockIdx.x) * blockDim.x >= EARLY_THREADS) return;
        for_each<0, INPUTS>([&](auto input) {
            constexpr int I = input.value;
#pragma unroll
            for (int u = 0; u < UNROLL && WANTED >> I & 1 && Tensor<I>::access == ACCESS_ROW; u++) {
                const Index vector = first_chunk() + u * group;
                const Index column = head + (vector < vectors ? vector : 0) * STEP;
                prefetch_l2(data<I>(arguments) + offset<I, WIDTH>(column, 0));
            }
        });
    }

    template <int I, int N> DEVICE void put(Index column, const Vector<Stored<I>, N> &lanes) const {
        Stored<I> *to = data<I>(arguments);
        if constexpr (Tensor<I>::access == ACCESS_ROW) {
            store(to + offset<I, N>(column, 0), lanes);
        } else {
#pragma unroll
            for (int lane = 0; lane < N; lane++)
                store_one(to + offset<I, N>(column, lane), lanes.at[lane]);
        }
    }

    // For tensors with one element a row.
    template <int I> DEVICE Stored<I> *own(int lane = 0) const {
        return data<I>(arguments) + starts[I] + lane * Index(outer()->strides[I]);
    }
};

template <int N> using AllValues = Values<N>;

// Reads the inputs whose bits are set, and sets the linear indices. Those in ONCE will not be read
// again.
template <u32 WANTED, u32 ONCE = 0, int N>
DEVICE void take_inputs(const Row &row, Index column, Values<N> &to) {
    for_each<0, INPUTS>([&](auto input) {
        constexpr int I = input.value;
        if constexpr (WANTED >> I & 1)
            get<I>(to) = row.take<I, N, Stored<I>, (ONCE >> I & 1)>(column);
    });
    for_each<TENSORS, STRIDED>([&](auto index) {
        constexpr int I = index.value;
        get<I>(to) = read_index<I, N>(row.arguments,
                                      [&](int lane) { return row.offset<I, N>(column, lane); });
    });
}
