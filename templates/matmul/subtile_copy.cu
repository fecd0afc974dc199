// How a warp writes an epilogue subtile from its buffer to the output, where TMA cannot.
#include "device/tma_store.cu"
#include "matmul/problem.cu"

typedef Subtile<Stored<OUT>> OutSubtile;

// For aligned rows: eight threads write each. No row from `end` on is written, here or below.
DEVICE void copy_vectors_out(const Parameters &p, i64 batch, int row, int end, int column,
                             char *buffer) {
    const int chunk = threadIdx.x % 8, first = threadIdx.x % WARP_THREADS / 8;
    column += chunk * (VECTOR_BYTES / sizeof(Stored<OUT>));
    int rows[SUBTILE_ROWS / 4];
#pragma unroll
    for (int i = 0; i < SUBTILE_ROWS / 4; i++)
        rows[i] = stored_row<A>(p, row + first + 4 * i < end ? row + first + 4 * i : row);
#pragma unroll
    for (int i = 0; i < SUBTILE_ROWS / 4; i++)
        if (row + first + 4 * i < end && column < out_columns(p))
            store_bits<VECTOR_BYTES>(
                data<OUT>(p.arguments) + batch + row_offset<OUT>(p, rows[i]) + column,
                *(Bits<VECTOR_BYTES> *)(buffer + swizzled(first + 4 * i, chunk)));
}

// For any layout: the warp writes each row's run together, an element a thread.
DEVICE void copy_out(const Parameters &p, i64 batch, int row, int end, int column, char *buffer) {
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int own = lane; own < OutSubtile::COLUMNS && column + own < out_columns(p); own += 32) {
        Stored<OUT> *const out =
            data<OUT>(p.arguments) + batch + column_offset<OUT>(p, column + own);
#pragma unroll 4
        for (int r = 0; r < SUBTILE_ROWS; r++)
            if (row + r < end)
                store_one(out + row_offset<OUT>(p, stored_row<A>(p, row + r)),
                          *OutSubtile::element(buffer, r, own));
    }
}

// The same where neighbours lie down a column, as with channels first: half a warp writes each.
DEVICE void copy_columns_out(const Parameters &p, i64 batch, int row, int end, int column,
                             char *buffer) {
    const int lane = threadIdx.x % WARP_THREADS, r = lane % SUBTILE_ROWS;
    if (row + r >= end) return;
    Stored<OUT> *const out =
        data<OUT>(p.arguments) + batch + row_offset<OUT>(p, stored_row<A>(p, row + r));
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
DEVICE void shift_out(const Parameters &p, i64 batch, int row, int end, int column, char *buffer,
                      char *before, bool starts, bool ends) {
    typedef Stored<OUT> T;
    constexpr int RUN = 16 / sizeof(T);
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int r = threadIdx.x % 32 / 8 + 4 * i;
        const bool inside = row + r < end;
        T *const to = data<OUT>(p.arguments) + batch + row_offset<OUT>(p, row + r) + column;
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
