// How a warp writes an epilogue subtile from its buffer to the output, where TMA cannot.
#include "device/tma_store.cu"
#include "matmul/problem.cu"

typedef Subtile<Stored<OUT>> OutSubtile;

// Whether this row of a batch lies past the output's edge. The last of five outputs with a stride
// of 2 is row 2 of phase 0, and phase 1 has no such row.
template <class P> DEVICE bool is_clipped(const P &p, Index batch, Index row) {
    bool outside = false;
    if constexpr (CLIPPED) {
#pragma unroll
        for (int d = 0; d < IM2COL; d++) {
            const Im2colAxis &axis = p.im2col_axes[d];
            outside |= (divmod(row, axis.rows) == Index(axis.rows.value) - 1) &
                       (divmod(batch, axis.phases) >= axis.long_phases);
        }
    }
    return outside;
}

// Which of a subtile's rows are written.
struct Written {
    int row, end;
    u32 clipped; // a bit for each

    DEVICE bool has(int r) const { return row + r < end && !(clipped >> r & 1); }
};

// For aligned rows: eight threads write each. Lane `first_lane` + r knows where row r starts.
DEVICE void copy_vectors_out(const Parameters &p, i64 start, int first_lane, Written own,
                             int column, char *buffer) {
    const int chunk = threadIdx.x % 8, first = threadIdx.x % WARP_THREADS / 8;
    column += chunk * (VECTOR_BYTES / sizeof(Stored<OUT>));
#pragma unroll
    for (int i = 0; i < SUBTILE_ROWS / 4; i++) {
        const int r = first + 4 * i;
        const i64 row = __shfl_sync(~0u, start, first_lane + r);
        if (own.has(r) && column < out_columns(p))
            store_bits<VECTOR_BYTES>(data<OUT>(p.arguments) + row + column,
                                     *(Bits<VECTOR_BYTES> *)(buffer + swizzled(r, chunk)));
    }
}

// For any layout: the warp writes each row's run together, an element a thread.
DEVICE void copy_out(const Parameters &p, i64 batch, Written rows, int column, char *buffer) {
    const int lane = threadIdx.x % WARP_THREADS;
#pragma unroll 1
    for (int own = lane; own < OutSubtile::COLUMNS && column + own < out_columns(p);
         own += WARP_THREADS) {
        Stored<OUT> *const out =
            data<OUT>(p.arguments) + batch + column_offset<OUT>(p, column + own);
#pragma unroll 4
        for (int r = 0; r < SUBTILE_ROWS; r++)
            if (rows.has(r))
                store_one(out + row_offset<OUT>(p, stored_row<A>(p, rows.row + r)),
                          *OutSubtile::element(buffer, r, own));
    }
}

// The same for a few columns, or where neighbours lie down a column, as with channels first: half a
// warp writes each column.
DEVICE void copy_columns_out(const Parameters &p, i64 batch, Written rows, int column,
                             char *buffer) {
    const int lane = threadIdx.x % WARP_THREADS, r = lane % SUBTILE_ROWS;
    if (!rows.has(r)) return;
    Stored<OUT> *const out =
        data<OUT>(p.arguments) + batch + row_offset<OUT>(p, stored_row<A>(p, rows.row + r));
#pragma unroll 4
    for (int own = lane / SUBTILE_ROWS; own < OutSubtile::COLUMNS;
         own += WARP_THREADS / SUBTILE_ROWS)
        if (column + own < out_columns(p))
            store_one(out + column_offset<OUT>(p, column + own),
                      *OutSubtile::element(buffer, r, own));
}

// For contiguous rows that start off alignment, of at least 16 bits an element, where all the
// subtile's columns are inside. Eight threads write a row as aligned vectors, each cut from two of
// the subtile's. The eighth vector straddles two subtiles, so the later one writes it, and finds
// its start in the buffer `before`. Only the head and the tail of a series of adjacent subtiles go
// an element at a time.
DEVICE void shift_out(const Parameters &p, i64 batch, Written rows, int column, char *buffer,
                      char *before, bool starts, bool ends) {
    typedef Stored<OUT> T;
    constexpr int RUN = 16 / sizeof(T);
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int r = threadIdx.x % WARP_THREADS / 8 + 4 * i;
        const bool inside = rows.has(r);
        T *const to = data<OUT>(p.arguments) + batch + row_offset<OUT>(p, rows.row + r) + column;
        const u32 skew = -u32(u64(to)) & 15;
        const Bits<16> low =
            *(Bits<16> *)((chunk == 7 && !starts ? before : buffer) + swizzled(r, chunk));
        const Bits<16> high = *(Bits<16> *)(buffer + swizzled(r, (chunk + 1) % 8));
        const Bits<16> vector = cut_vector<T>(low, high, skew);
        if (inside && (chunk < 7 || !starts))
            store_bits<16>((char *)to + skew + (chunk < 7 ? 16 * chunk : -16), vector);
        if (!starts && !ends) continue;
        const bool in_head = chunk * sizeof(T) < skew;
        const int single = in_head ? chunk : chunk + 7 * RUN;
        const T element = *OutSubtile::element(buffer, r, chunk < RUN ? single : 0);
        if (inside && chunk < RUN && (in_head ? starts : ends)) store_one(to + single, element);
    }
}
