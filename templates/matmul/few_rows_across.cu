// For few rows of A in f32 or f64, and a B that is not K-major. A block owns TILE_N rows of B, and
// its threads share k among them. A thread multiplies squares of B, CHUNK rows by CHUNK values of
// k, by a vector of each row of A. All come straight from global memory.
#pragma slot constants

#include "matmul/epilogue.cu"

static_assert(same<Stored<A>, Accum> && same<Stored<B>, Accum>, "nothing is converted");
static_assert(!GATED && !ROUTED, "B's rows lie side by side");

constexpr int WARPS = FEW_ROWS_WARPS, CHUNK = VECTOR_BYTES / sizeof(Accum);
constexpr int ACROSS = TILE_N / CHUNK, PASS_K = THREADS / ACROSS * CHUNK, PASSES = TILE_K / PASS_K;
typedef Vector<Accum, CHUNK> Chunk;

typedef Accum WarpSums[TILE_M][TILE_N + FEW_ROWS_PADDING];
static_assert(WARPS * sizeof(WarpSums) <= SHARED_BYTES, "the host gives too little shared memory");
static_assert(PASSES * PASS_K == TILE_K, "a k-block is whole passes");

KERNEL(THREADS, 1) matmul_few_rows_across(const __grid_constant__ Parameters p) {
    const Tile tile = tile_at(p, blockIdx.x);
    const int column = threadIdx.x % ACROSS * CHUNK, rows = int(Index(p.m) - tile.row);
    // Columns past the edge repeat the tile's first; nothing that they give is stored.
    const Accum *const b =
        data<B>(p.arguments) + batch_offset<B>(p, tile.batch) +
        row_offset<B>(p, tile.column + (column < Index(p.n) - tile.column ? column : 0));
    const Accum *const a = data<A>(p.arguments) + batch_offset<A>(p, tile.batch);
    const Offsets batch = batch_offsets(p, tile.batch);
    pdl_sync();

    Accum accum[TILE_M][CHUNK] = {};
#pragma unroll 1
    for (Index first = tile.k_begin + threadIdx.x / ACROSS * CHUNK; first < tile.k_end;
         first += TILE_K) {
        Chunk right[PASSES][CHUNK] = {};
#pragma unroll
        for (int e = 0; e < PASSES * CHUNK; e++) {
            const Index k = first + e / CHUNK * PASS_K;
            if (k < tile.k_end)
                right[e / CHUNK][e % CHUNK] =
                    load<CHUNK, true>(b + column_offset<B>(p, k + e % CHUNK));
        }
        // Rows go in twos, so that the loads of most calls are all in flight at once.
#pragma unroll
        for (int pair = 0; pair < TILE_M && (pair == 0 || pair < rows); pair += 2) {
            Chunk left[2][PASSES] = {};
#pragma unroll
            for (int e = 0; e < 2 * PASSES; e++) {
                const Index k = first + e / 2 * PASS_K;
                if (k < tile.k_end && pair + e % 2 < rows)
                    left[e % 2][e / 2] = load<CHUNK>(a + row_offset<A>(p, tile.row + pair + e % 2) +
                                                     column_offset<A, true>(p, k));
            }
#pragma unroll
            for (int e = 0; e < PASSES * CHUNK; e++)
#pragma unroll
                for (int own = 0; own < 2 * CHUNK; own++) {
                    Accum &sum = accum[pair + own / CHUNK][own % CHUNK];
                    sum = fma(left[own / CHUNK][e / CHUNK].at[e % CHUNK],
                              right[e / CHUNK][e % CHUNK].at[own % CHUNK], sum);
                }
        }
    }

    WarpSums *const parts = (WarpSums *)shared_memory();
#pragma unroll
    for (int i = 0; i < TILE_M && i < rows; i++)
#pragma unroll
        for (int c = 0; c < CHUNK; c++) {
#pragma unroll
            for (int apart = ACROSS; apart < WARP_THREADS; apart *= 2)
                accum[i][c] += __shfl_xor_sync(~0u, accum[i][c], apart);
            if (threadIdx.x % WARP_THREADS < ACROSS)
                parts[threadIdx.x / WARP_THREADS][i][column + c] = accum[i][c];
        }
    __syncthreads();

#pragma unroll 1
    for (int e = threadIdx.x; e < TILE_M * TILE_N && e / TILE_N < rows; e += THREADS) {
        Accum sum = 0;
#pragma unroll
        for (int w = 0; w < WARPS; w++) sum += parts[w][e / TILE_N][e % TILE_N];
        deliver<1, 1, 1>(p, tile, batch, tile.row + e / TILE_N, tile.column + e % TILE_N,
                         [&](int) { return &sum; });
    }
}
