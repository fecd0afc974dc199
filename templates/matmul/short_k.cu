// Tall products of 16-bit factors with a k of at most 32, such as a pointwise convolution of a few
// channels. Memory sets their pace, so nothing is staged and no warp waits for another. A warp owns
// 32 rows of the tile, and loads its fragments of both factors straight from global memory.
//
// The order of k is free, so a lane takes a quarter of a row in one load, from A and B alike.
#pragma slot constants

#include "device/mma.cu"
#include "matmul/epilogue.cu"

typedef Stored<A> Half;
typedef Bits<TILE_K / 4 * sizeof(Half)> Quarter; // two words for each step of k

constexpr int OWN_ROWS = 4 * TILE_M / THREADS, PRODUCTS = RUN / 2, STRIPS = TILE_N / (4 * RUN);

// The lane's quarter of each row of factor I.
template <int I> struct Quarters {
    const Half *first;
    int pitch, rows; // no rows, if the quarter lies past the end of k

    DEVICE Quarters(const Parameters &p, const Tile &tile) {
        const int k = threadIdx.x % 4 * (TILE_K / 4);
        first = data<I>(p.arguments) + batch_offset<I>(p, tile.batch) + k;
        pitch = int(p.matrices[I].rows.stride);
        rows = k < int(p.k) ? rows_of<I>(p, tile) : 0;
    }

    // Zeros outside the factor.
    DEVICE Quarter at(int row) const {
        Quarter values = {};
        if (row < rows) values = load_bits<sizeof(Quarter)>(first + i64(row) * pitch);
        return values;
    }
};

// For the strip of 4 * RUN columns from `first` on. B's rows are dealt to the products so that a
// lane gets RUN neighbouring sums: with a RUN of 8, product 1 takes rows 2, 3, 10, 11, 18 and so
// on.
DEVICE void load_strip(const Quarters<B> &weight, Index first, Quarter (&to)[PRODUCTS]) {
    const int g = threadIdx.x / 4 % 8;
#pragma unroll
    for (int j = 0; j < PRODUCTS; j++) to[j] = weight.at(first + g / 2 * RUN + 2 * j + g % 2);
}

// Of two rows that lie 8 apart.
DEVICE void multiply(const Quarter *a, const Quarter (&b)[PRODUCTS], f32 (&sums)[2][RUN]) {
#pragma unroll
    for (int j = 0; j < PRODUCTS; j++) {
        f32 accum[4] = {};
#pragma unroll
        for (int w = 0; w < TILE_K / 8; w += 2)
            mma_sync<Half>(accum,
                           Fragment{{a[0].at[w], a[1].at[w], a[0].at[w + 1], a[1].at[w + 1]}},
                           b[j].at[w], b[j].at[w + 1]);
#pragma unroll
        for (int e = 0; e < 4; e++) sums[e / 2][2 * j + e % 2] = accum[e];
    }
}

KERNEL(THREADS, 4) matmul_short_k(const __grid_constant__ Parameters p) {
    const Tile tile = tile_at(p, blockIdx.x);
    const Index top = tile.row + threadIdx.x / WARP_THREADS * OWN_ROWS * 8 + threadIdx.x / 4 % 8;
    const Quarters<A> x(p, tile);
    const Quarters<B> weight(p, tile);
    pdl_sync();
    Quarter a[OWN_ROWS], b[STRIPS][PRODUCTS];
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) a[i] = x.at(top + 8 * i);
#pragma unroll
    for (int s = 0; s < STRIPS; s++) load_strip(weight, tile.column + s * 4 * RUN, b[s]);
    const Offsets batch = batch_offsets(p, tile.batch);
    Offsets rows[OWN_ROWS];
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) rows[i] = row_offsets(p, tile, batch, top + 8 * i);

#pragma unroll
    for (int s = 0; s < STRIPS; s++) {
        const Index first = tile.column + s * 4 * RUN, column = first + threadIdx.x % 4 * RUN;
        if (first >= Index(p.n)) return;
        Inputs<RUN> inputs[OWN_ROWS];
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++) inputs[i].take(p, rows[i], column);
        f32 sums[2][RUN];
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++) {
            if (i % 2 == 0) multiply(a + i, b[s], sums);
            if (top + 8 * i < Index(p.m))
                store_lanes(p, data<OUT>(p.arguments) + rows[i].of[OUT], column,
                            inputs[i].finish(p, sums[i % 2]));
        }
    }
}
