// How a warp's results leave a Hopper kernel: an epilogue subtile at a time, through swizzled
// buffers in shared memory, from which TMA writes them out.
#include "device/hopper_params.h"
#include "device/tma.cu"

// 16 rows of 128 bytes, in the accumulators' layout. With g = lane / 4 and t = lane % 4, pair i is
// in row g + i % 2 * 8, at column i / 2 * 8 + 2t.
template <class T> struct Subtile {
    static constexpr int COLUMNS = LINE_BYTES / sizeof(T), PAIRS = COLUMNS / 4;
    typedef Bits<2 * sizeof(T)> Pair;

    Pair pairs[PAIRS];

    static DEVICE T *element(char *buffer, int row, int column) {
        const int byte = column * sizeof(T);
        return (T *)(buffer + swizzled(row, byte / VECTOR_BYTES) + byte % VECTOR_BYTES);
    }

    DEVICE void write_to(char *buffer) const {
        const int lane = threadIdx.x % WARP_THREADS;
        if constexpr (sizeof(T) == 2) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                stmatrix_x4(buffer + swizzled(lane % 16, 2 * i + lane / 16),
                            bit_cast<Vector<Fragment, 4>>(*this).at[i]);
        } else {
#pragma unroll
            for (int i = 0; i < PAIRS; i++)
                *(Pair *)element(buffer, lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 * 2) = pairs[i];
        }
    }

    // With the other warps of its warpgroup, in 16 bits: each column becomes a whole line, of which
    // warp w writes the w-th quarter. The columns from 16i go to the buffer `apart` * i bytes on.
    DEVICE void write_lines_to(char *first, int apart) const {
        const int lane = threadIdx.x % WARP_THREADS,
                  warp = threadIdx.x / WARP_THREADS % WARPGROUP_WARPS;
        char *const own = first + swizzled(lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2);
        if constexpr (sizeof(T) == 2) {
#pragma unroll
            for (int i = 0; i < 4; i++)
                stmatrix_x4_trans(own + i * apart, bit_cast<Vector<Fragment, 4>>(*this).at[i]);
        }
    }

    // In 16 bits, from the 64 lines that have a warpgroup's subtiles: rows, or TRANSPOSED columns.
    template <bool TRANSPOSED> DEVICE void read_from(const char *lines) {
        const int lane = threadIdx.x % WARP_THREADS,
                  warp = threadIdx.x / WARP_THREADS % WARPGROUP_WARPS;
        Vector<Fragment, 4> read;
#pragma unroll
        for (int i = 0; i < 4; i++)
            read.at[i] = ldmatrix_x4<TRANSPOSED>(
                lines, TRANSPOSED
                           ? swizzled(16 * i + lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2)
                           : swizzled(16 * warp + lane % 16, 2 * i + lane / 16));
        if constexpr (sizeof(T) == 2) *this = bit_cast<Subtile>(read);
    }

    // As a line of 32 or 64 bytes for each column. TMA's swizzle of that width permutes a line's
    // chunks by the count of whole 128 bytes before it.
    DEVICE void write_transposed_to(char *buffer) const {
        const int lane = threadIdx.x % WARP_THREADS;
        if constexpr (sizeof(T) == 2) {
            const int half = (lane / 8 ^ lane / 4) % 2;
            char *const own = buffer + (lane / 16 * 8 + lane % 8) * 32 + half * VECTOR_BYTES;
#pragma unroll
            for (int i = 0; i < 4; i++)
                stmatrix_x4_trans(own + i * 16 * 32, bit_cast<Vector<Fragment, 4>>(*this).at[i]);
        } else {
#pragma unroll
            for (int i = 0; i < 2 * PAIRS; i++) {
                const int column = i / 4 * 8 + lane % 4 * 2 + i % 2, row = i / 2 % 2 * 8 + lane / 4;
                ((T *)buffer)[column * SUBTILE_ROWS + (row ^ lane % 4 * 4)] =
                    bit_cast<Vector<T, 2>>(pairs[i / 2]).at[i % 2];
            }
        }
    }
};

// For a warp that writes into its BUFFERS buffers in turn. The whole warp calls each function, and
// one lane issues the stores.
template <int BUFFERS> struct TmaStore {
    // Waits until TMA has read the next buffer.
    static DEVICE void acquire() {
        if (elect_one()) tma_store_wait<BUFFERS - 1>();
        __syncwarp();
    }

    // Once every lane has written its part of the buffer.
    static DEVICE void commit(const TensorMap &map, TmaCoord at, const char *buffer) {
        fence_proxy_async();
        __syncwarp();
        if (elect_one()) tma_store(map, at, buffer);
    }

    // Before the block ends, and its shared memory with it.
    static DEVICE void drain() {
        if (elect_one()) tma_store_wait<0>();
    }
};
