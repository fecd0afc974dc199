// One row of A by a K-major B, in f32 or f64. A block owns TILE_N rows of B, and its threads share
// k among them. Blocks this small keep every SM reading even when B has few rows. With EARLY, B is
// constant, and its first k-block loads while the kernel before still runs.
#pragma slot constants

#include "matmul/epilogue.cu"

static_assert(same<Stored<A>, Accum> && same<Stored<B>, Accum>, "nothing is converted");

constexpr int WARPS = THREADS / WARP_THREADS, CHUNK = VECTOR_BYTES / sizeof(Accum);
constexpr int PASS_K = THREADS * CHUNK, PASSES = TILE_K / PASS_K;
typedef Vector<Accum, CHUNK> Chunk;

typedef Accum WarpSums[TILE_N];
static_assert(WARPS * sizeof(WarpSums) == SHARED_BYTES, "the host gives other shared memory");

// Past the end of k, it holds zeros.
template <int I> struct Reader {
    const Accum *rows[TILE_ROWS<I>];
    Chunk held[PASSES][TILE_ROWS<I>];

    // Rows past the edge repeat the tile's first; nothing that they give is stored.
    DEVICE Reader(const Parameters &p, const Tile &tile) {
        const Accum *matrix = data<I>(p.arguments) + batch_offset<I>(p, tile.batch);
#pragma unroll
        for (int i = 0; i < TILE_ROWS<I>; i++) {
            const Index own =
                tile.first_row<I>() + (tile.first_row<I>() + i < rows_of<I>(p, tile) ? i : 0);
            rows[i] = matrix + row_offset<I>(p, stored_row<I>(p, own));
        }
    }

    DEVICE void fetch(const Parameters &p, Index first) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const Index k = first + pass * PASS_K + threadIdx.x * CHUNK;
#pragma unroll
            for (int i = 0; i < TILE_ROWS<I>; i++) {
                held[pass][i] = {};
                if (k < Index(p.k))
                    held[pass][i] = load<CHUNK, I == B>(rows[i] + column_offset<I, true>(p, k));
            }
        }
    }
};

KERNEL(THREADS, 1) matmul_one_row(const __grid_constant__ Parameters p) {
    const Tile tile = tile_at(p, blockIdx.x);
    Reader<A> a(p, tile);
    Reader<B> b(p, tile);
    if constexpr (EARLY) b.fetch(p, 0);
    pdl_sync();

    Accum accum[TILE_N] = {};
#pragma unroll 1
    for (Index first = 0; first < Index(p.k); first += TILE_K) {
        if (!EARLY || first > 0) b.fetch(p, first);
        a.fetch(p, first);
#pragma unroll
        for (int e = 0; e < PASSES * CHUNK; e++)
#pragma unroll
            for (int j = 0; j < TILE_N; j++)
                accum[j] = fma(a.held[e / CHUNK][0].at[e % CHUNK],
                               b.held[e / CHUNK][j].at[e % CHUNK], accum[j]);
    }

    WarpSums *const parts = (WarpSums *)shared_memory();
#pragma unroll
    for (int j = 0; j < TILE_N; j++) {
#pragma unroll
        for (int apart = 1; apart < WARP_THREADS; apart *= 2)
            accum[j] += __shfl_xor_sync(~0u, accum[j], apart);
        if (threadIdx.x % WARP_THREADS == 0) parts[threadIdx.x / WARP_THREADS][j] = accum[j];
    }
    __syncthreads();

    const int column = threadIdx.x * SUMS_AN_OUTPUT;
    if (column >= TILE_N) return;
    Accum own[SUMS_AN_OUTPUT] = {};
#pragma unroll
    for (int w = 0; w < WARPS; w++)
#pragma unroll
        for (int i = 0; i < SUMS_AN_OUTPUT; i++) own[i] += parts[w][column + i];
    deliver<SUMS_AN_OUTPUT, 1, 1>(p, tile, batch_offsets(p, tile.batch), tile.row,
                                  tile.column + column, [&](int) { return own; });
}
