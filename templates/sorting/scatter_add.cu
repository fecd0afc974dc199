// Adds rows to a table, once radix.cu has sorted their ids. A thread owns one vector at one place
// of that order. Where an id comes first, it adds all that id's rows, in the order of the call and
// with UNROLL loads in flight. Where rows are not aligned, a vector's lanes lie apart, so that
// neighbouring threads still take neighbouring elements.
#pragma slot constants

#include "device/fault.cu"
#include "sorting/entries.cu"

typedef Stored<TABLE> Element;
typedef Either<is_floating<Element>, Either<sizeof(Element) == 8, f64, f32>, i64> Sum;

template <int I> DEVICE Stored<I> *row_of(const Parameters &p, u32 column) {
    i64 offsets[SORTING_TENSORS] = {};
    if (p.rank > 1) add_offsets(p.axes + p.row_rank, p.rank, column, offsets);
    return data<I>(p.arguments) + offsets[I] + column * p.strides[I];
}

// Where a thread's vector lies in a row of each tensor. A lane past the row repeats the first.
struct Lanes {
    static constexpr int PARTS = Tensor<TABLE>::access == ACCESS_ROW ? 1 : WIDTH;
    i64 offsets[PARTS][SORTING_TENSORS] = {};
    bool inside[PARTS];

    DEVICE Lanes(const Parameters &p, i64 vector) {
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            const i64 element = (vector + part * p.vectors.value) * (WIDTH / PARTS);
            inside[part] = part == 0 || element < p.row_length;
            if (p.row_rank > 1)
                add_offsets(p.axes, p.row_rank, inside[part] ? element : vector, offsets[part]);
            else
#pragma unroll
                for (int i = 0; i < SORTING_TENSORS; i++)
                    offsets[part][i] = (inside[part] ? element : vector) * p.axes[0].strides[i];
        }
    }

    template <int I> DEVICE Vector<Element, WIDTH> read(const Element *row) const {
        Vector<Vector<Element, WIDTH / PARTS>, PARTS> parts;
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            parts.at[part] = load<WIDTH / PARTS>(row + offsets[part][I]);
        return bit_cast<Vector<Element, WIDTH>>(parts);
    }

    DEVICE void write(Element *row, Vector<Element, WIDTH> values) const {
        const auto parts = bit_cast<Vector<Vector<Element, WIDTH / PARTS>, PARTS>>(values);
#pragma unroll
        for (int part = 0; part < PARTS; part++)
            if (inside[part]) store(row + offsets[part][TABLE], parts.at[part]);
    }
};

DEVICE void add_rows(const Parameters &p, i64 index) {
    const Entry *const sorted =
        (const Entry *)p.entries + (p.splits > 1 && p.passes % 2 == 0 ? p.length : 0);
    const i64 vector = divmod(index, p.vectors);
    const u32 length = u32(p.length);
    u32 place = u32(index);
    const Entry first = load_one(sorted + place);
    if (load_one(sorted + (place ? place - 1 : 0)).key == first.key && place > 0) return;
    const i64 id = ~first.key ? i64(first.key) : i64(load_one(row_of<KEYS>(p, first.column)));
    if (id < 0 || id >= p.table_rows) {
        if (p.reports && vector == 0) report_fault(p, FAULT_ID, id, p.table_rows);
        return;
    }
    const Lanes lanes(p, vector);
    Element *const to = data<TABLE>(p.arguments) + id * p.row_stride;
    Entry entries[UNROLL];
    const auto take = [&] {
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            entries[u] = load_one(sorted + (place + u < length ? place + u : 0));
    };
    take();
    Vector<Sum, WIDTH> sums = convert_all<Sum>(lanes.read<TABLE>(to));
#pragma unroll 1
    for (int count = UNROLL; count == UNROLL && place < length && entries[0].key == first.key;) {
        Vector<Element, WIDTH> addends[UNROLL];
        count = 0;
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const bool is_own = place + u < length && entries[u].key == first.key;
            const u32 column = is_own ? entries[u].column : entries[0].column;
            addends[u] = lanes.read<ADDENDS>(row_of<ADDENDS>(p, column));
            count += is_own;
        }
        place += UNROLL;
        take();
#pragma unroll
        for (int i = 0; i < UNROLL * WIDTH; i++)
            if (i / WIDTH < count)
                sums.at[i % WIDTH] =
                    plus(sums.at[i % WIDTH], convert_lane<Sum>(addends[i / WIDTH], i % WIDTH));
    }
    lanes.write(to, convert_all<Element>(sums));
}

KERNEL(THREADS) sorting_scatter_add(const __grid_constant__ Parameters p) {
    pdl_sync();
#pragma unroll 1
    for (i64 index = i64(blockIdx.x) * THREADS + threadIdx.x; index < p.length * p.vectors.value;
         index += i64(gridDim.x) * THREADS)
        add_rows(p, index);
}
