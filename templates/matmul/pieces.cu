// A piece is a line of each of 16 output rows, swizzled in shared memory. Here a warp writes it out
// where the copy engine cannot.
#include "device/hopper.cu"
#include "matmul/problem.cu"

constexpr int PIECE_BYTES = 16 * LINE_BYTES, PIECE_COLUMNS = LINE_BYTES / sizeof(Stored<OUT>);

DEVICE Stored<OUT> *place_in(char *piece, int row, int column) {
    const int byte = column * sizeof(Stored<OUT>);
    return (Stored<OUT> *)(piece + swizzled(row, byte / 16) + byte % 16);
}

// For any layout: the warp writes each row's run together, an element a thread.
DEVICE void copy_out(const Problem &p, i64 batch, int row, int column, char *piece) {
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int own = lane; own < PIECE_COLUMNS && column + own < int(p.n); own += 32) {
        Stored<OUT> *const out =
            data<OUT>(p.arguments) + batch + column_offset<OUT>(p, column + own);
#pragma unroll 4
        for (int r = 0; r < 16; r++)
            if (row + r < int(p.m))
                store_one(out + row_offset<OUT>(p, row + r), *place_in(piece, r, own));
    }
}

// For contiguous rows that start off alignment, where all the piece's columns are inside. Eight
// threads write a row as aligned vectors, each cut from two of the piece's. The eighth vector runs
// into the next piece, so its start is `carried` there. Only at the two ends of a series of
// adjacent pieces do elements go singly.
DEVICE void shift_out(const Problem &p, i64 batch, int row, int column, char *piece,
                      Bits<16> (&carried)[4], bool starts, bool ends) {
    typedef Stored<OUT> T;
    constexpr int RUN = 16 / sizeof(T);
    const int chunk = threadIdx.x % 8;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int r = threadIdx.x % 32 / 8 + 4 * i;
        const bool inside = row + r < int(p.m);
        T *const to = data<OUT>(p.arguments) + batch + row_offset<OUT>(p, row + r) + column;
        const u32 skew = -u32(u64(to)) & 15;
        const Bits<16> own = *(Bits<16> *)(piece + swizzled(r, chunk));
        const Bits<16> high = *(Bits<16> *)(piece + swizzled(r, (chunk + 1) % 8));
        Bits<16> low = own;
        // A choice between whole vectors would put them in local memory.
#pragma unroll
        for (int word = 0; word < 4 && !starts; word++)
            low.at[word] = chunk == 7 ? u32(carried[i].at[word]) : u32(own.at[word]);
        carried[i] = own;
        const Bits<16> vector = cut_vector<T>(low, high, skew);
        if (inside && (chunk < 7 || !starts))
            store_bits<16>((char *)to + skew + (chunk < 7 ? 16 * chunk : -16), vector);
        if (!starts && !ends) continue;
        const bool in_head = chunk * sizeof(T) < skew;
        const int loose = in_head ? chunk : chunk + 7 * RUN;
        const T element = *place_in(piece, r, chunk < RUN ? loose : 0);
        if (inside && chunk < RUN && (in_head ? starts : ends)) store_one(to + loose, element);
    }
}
