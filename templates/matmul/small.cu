// For many small products, where a block's tile would be mostly empty. A thread owns 4 by 4
// outputs, or with tensor cores a warp owns 32 by 32. Factors go straight from global memory to
// registers, in patches of 4 rows by 4 values of k, so there is no shared memory and no barrier.
#pragma slot constants

#include "device/mma.cu"
#include "matmul/epilogue.cu"

constexpr int EDGE = SMALL_PATCH;

template <int I> struct Patch {
    static constexpr bool K_MAJOR = is_k_major<I>;
    static constexpr int WIDTH = I == A ? A_WIDTH : B_WIDTH;
    typedef Vector<Stored<I>, EDGE> Row;

    Vector<Stored<I>, WIDTH> loaded[EDGE * EDGE / WIDTH];
    Index k_left;

    // Outside the factor it reads the first row or value of k, so that no load is in a branch.
    DEVICE void read(const Parameters &p, const Stored<I> *matrix, Index row, Index k) {
        k_left = Index(p.k) - k;
#pragma unroll
        for (int e = 0; e < EDGE * EDGE; e += WIDTH) {
            const int r = K_MAJOR ? e / EDGE : e % EDGE, c = K_MAJOR ? e % EDGE : e / EDGE;
            const Index own_row = row + r < Index(I == A ? p.m : p.n) ? row + r : 0;
            loaded[e / WIDTH] =
                load<WIDTH>(matrix + row_offset<I>(p, own_row) +
                            column_offset<I, (K_MAJOR && WIDTH != 1)>(p, c < k_left ? k + c : 0));
        }
    }

    // With zeros past the end of k.
    DEVICE Row row(int r) const {
        Row values;
#pragma unroll
        for (int c = 0; c < EDGE; c++) {
            const int e = K_MAJOR ? r * EDGE + c : c * EDGE + r;
            values.at[c] = loaded[e / WIDTH].at[e % WIDTH];
        }
        auto words = bit_cast<Vector<u32, sizeof(Row) / 4>>(values);
#pragma unroll
        for (int w = 0; w < int(sizeof(Row) / 4); w++) {
            const int c = w * 4 / int(sizeof(Stored<I>));
            words.at[w] &= c >= k_left                                 ? 0
                           : sizeof(Stored<I>) == 2 && c + 1 == k_left ? 0xffff
                                                                       : ~0u;
        }
        return bit_cast<Row>(words);
    }
};

DEVICE void multiply_in_thread(const Parameters &p, const Tile &tile, const Stored<A> *a,
                               const Stored<B> *b) {
    Accum accum[EDGE][EDGE] = {};
#pragma unroll 1
    for (Index k = 0; k < Index(p.k); k += EDGE) {
        Patch<A> left;
        Patch<B> right;
        left.read(p, a, tile.row, k);
        right.read(p, b, tile.column, k);
#pragma unroll
        for (int e = 0; e < EDGE * EDGE * EDGE; e++) {
            const int i = e % EDGE, j = e / EDGE % EDGE, c = e / (EDGE * EDGE);
            accum[i][j] = fma(convert_lane<Accum>(left.row(i), c),
                              convert_lane<Accum>(right.row(j), c), accum[i][j]);
        }
    }
    const Offsets batch = batch_offsets(p, tile.batch);
#pragma unroll
    for (int i = 0; i < EDGE; i++)
        deliver<EDGE, 1, EDGE>(p, tile, batch, tile.row + i, tile.column,
                               [&](int) { return accum[i]; });
}

// The tensor cores do not care which rows, columns and values of k their own stand for. With
// g = lane / 4 and t = lane % 4, a lane reads values 4t to 4t + 3 of each 16 of k, in A's rows from
// 4g on and B's from 16 (g % 2) + 4 (g / 2) on. It then has columns 4t and 4t + 16 on of its rows.
template <class T>
DEVICE void multiply_in_warp(const Parameters &p, const Tile &tile, const T *a, const T *b) {
    constexpr int STEPS =
        A_WIDTH > 1 && B_WIDTH > 1 ? TILE_K / 16 : 1; // lone elements take a register each
    typedef Vector<u32, 2> Words;
    const int g = threadIdx.x % WARP_THREADS / 4, t = threadIdx.x % 4;
    f32 accum[2][EDGE][4] = {};
#pragma unroll 1
    for (Index k = 0; k < Index(p.k); k += 16 * STEPS) {
        Patch<A> left[STEPS];
        Patch<B> right[STEPS];
#pragma unroll
        for (int s = 0; s < STEPS; s++) {
            left[s].read(p, a, tile.row + EDGE * g, k + 16 * s + EDGE * t);
            right[s].read(p, b, tile.column + g % 2 * 16 + g / 2 * EDGE, k + 16 * s + EDGE * t);
        }
#pragma unroll
        for (int e = 0; e < STEPS * 2 * EDGE; e++) {
            const int s = e / (2 * EDGE), i = e / EDGE % 2, j = e % EDGE;
            const Words upper = bit_cast<Words>(left[s].row(2 * i)),
                        lower = bit_cast<Words>(left[s].row(2 * i + 1)),
                        column = bit_cast<Words>(right[s].row(j));
            mma_sync<T>(accum[i][j], Fragment{{upper.at[0], lower.at[0], upper.at[1], lower.at[1]}},
                        column.at[0], column.at[1]);
        }
    }
    const Offsets batch = batch_offsets(p, tile.batch);
#pragma unroll
    for (int r = 0; r < EDGE; r++) {
        Accum own[2][EDGE];
#pragma unroll
        for (int e = 0; e < 2 * EDGE; e++)
            own[e / EDGE][e % EDGE] = accum[r / 2][e % EDGE][r % 2 * 2 + e / EDGE];
        deliver<EDGE, 2, 16>(p, tile, batch, tile.row + EDGE * g + r, tile.column + EDGE * t,
                             [&](int half) { return own[half]; });
    }
}

template <bool BY_WARP> DEVICE void multiply(const Parameters &p) {
    const u32 thread = blockIdx.x * THREADS + threadIdx.x;
    const Index index =
        BY_WARP ? blockIdx.x * (THREADS / WARP_THREADS) + threadIdx.x / WARP_THREADS : thread;
    if (index >= Index(p.tiles.count)) return;
    const Tile tile = tile_at(p, index);
    const auto *a = data<A>(p.arguments) + batch_offset<A>(p, tile.batch);
    const auto *b = data<B>(p.arguments) + batch_offset<B>(p, tile.batch);
    if constexpr (BY_WARP)
        multiply_in_warp(p, tile, a, b);
    else
        multiply_in_thread(p, tile, a, b);
}

KERNEL(THREADS, 4) matmul_small(const __grid_constant__ Parameters p) {
    pdl_sync();
    multiply<TILE_M == SMALL_WARP_TILE>(p);
}
