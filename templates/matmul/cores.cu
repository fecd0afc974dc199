// Exact products on the CUDA cores, for any layout. A block owns a tile, and a thread OWN_M by
// OWN_N of its elements, in runs of RUN. While one k-block is multiplied out of shared memory,
// the next goes into the other stage, and the one after is on its way to registers. A thread reads
// its factors one value of k ahead, also across the barrier between two k-blocks.
#pragma slot constants

#include "matmul/dequantizing_loader.cu"
#include "matmul/epilogue.cu"
#include "matmul/window.cu"

constexpr int RUN = VECTOR_BYTES / sizeof(Accum);
constexpr int ACROSS = TILE_N / OWN_N, DOWN = TILE_M / OWN_M; // threads
typedef Vector<Accum, RUN> Run;

// With short k-blocks in vectors, 8 by 8 f32 sums leave a second block its registers.
constexpr bool LEAN = OWN_M == 8 && OWN_N == 8 && RUN == 4 && TILE_K == 8 && A_WIDTH == RUN &&
                      B_WIDTH == RUN && !is_quantized<A> && !is_quantized<B> && !WINDOWED;

// A value of k a line. The padding spreads a column over the banks.
template <int I> using KBlock = Accum[TILE_K][TILE_ROWS<I> + RUN];

struct Stage {
    KBlock<A> a;
    KBlock<B> b;
};
static_assert(CORES_STAGES * sizeof(Stage) == SHARED_BYTES, "the host gives other shared memory");

template <int I, int WIDTH> struct Loader {
    static constexpr bool K_MAJOR = is_k_major<I>;
    static constexpr int A_LINE = (K_MAJOR ? TILE_K : TILE_ROWS<I>) / WIDTH;
    static constexpr int VECTORS = TILE_ROWS<I> * TILE_K / WIDTH;
    static constexpr int PASSES = (VECTORS + THREADS - 1) / THREADS;

    const Stored<I> *rows[PASSES];
    Vector<Stored<I>, WIDTH> held[PASSES];
    u32 places[is_windowed<I> ? PASSES : 1];
    bool padding[is_windowed<I> ? PASSES : 1]; // what it holds stands for zeros

    static DEVICE u32 vector(int pass) { return (threadIdx.x + pass * THREADS) % VECTORS; }
    static DEVICE int row(int pass) {
        return K_MAJOR ? vector(pass) / A_LINE : vector(pass) % A_LINE * WIDTH;
    }
    static DEVICE int depth(int pass) {
        return K_MAJOR ? vector(pass) % A_LINE * WIDTH : vector(pass) / A_LINE;
    }

    // Rows past the edge repeat the tile's first; nothing that they give is stored.
    DEVICE Loader(const Parameters &p, const Tile &tile) {
        const Stored<I> *matrix = data<I>(p.arguments) + batch_offset<I>(p, tile.batch);
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const Index first = tile.first_row<I>(), own = first + row(pass);
            if constexpr (is_windowed<I>) {
                const WindowPoint start = window_row<I>(p, tile, own);
                rows[pass] = matrix + start.offset, places[pass] = start.place;
            } else {
                rows[pass] =
                    matrix +
                    row_offset<I>(p, stored_row<I>(p, own < rows_of<I>(p, tile) ? own : first));
            }
        }
    }

    DEVICE void fetch(const Parameters &p, Index k, Index end) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const Index own = depth(pass) < end - k ? k + depth(pass) : k;
            if constexpr (is_windowed<I>) {
                const WindowPoint tap = window_tap<I>(p, own);
                padding[pass] = !is_inside<I>(p, places[pass] + tap.place);
                held[pass] =
                    load<WIDTH>(padding[pass] ? data<I>(p.arguments) : rows[pass] + tap.offset);
            } else {
                held[pass] =
                    load<WIDTH>(rows[pass] + column_offset<I, (K_MAJOR && WIDTH > 1)>(p, own));
            }
        }
    }

    DEVICE void put(KBlock<I> &k_block, Index left) const {
        if (VECTORS < THREADS && threadIdx.x >= VECTORS) return;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const bool counts = depth(pass) < left && !(is_windowed<I> && padding[pass]);
            Vector<Accum, WIDTH> lanes;
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++) {
                lanes.at[lane] = counts ? convert_lane<Accum>(held[pass], lane) : 0;
                if (K_MAJOR) k_block[depth(pass) + lane][row(pass)] = lanes.at[lane];
            }
            if (!K_MAJOR) *(Vector<Accum, WIDTH> *)&k_block[depth(pass)][row(pass)] = lanes;
        }
    }
};

// A thread's factors at one value of k.
struct Factors {
    Run a[OWN_M / RUN], b[OWN_N / RUN];

    DEVICE Factors(const Stage &stage, int k, int row, int column) {
#pragma unroll
        for (int i = 0; i < OWN_M / RUN; i++)
            a[i] = *(const Run *)&stage.a[k][row + i * DOWN * RUN];
#pragma unroll
        for (int j = 0; j < OWN_N / RUN; j++)
            b[j] = *(const Run *)&stage.b[k][column + j * ACROSS * RUN];
    }

    DEVICE void multiply(Accum (&accum)[OWN_M][OWN_N]) const {
#pragma unroll
        for (int i = 0; i < OWN_M; i++)
#pragma unroll
            for (int j = 0; j < OWN_N; j++)
                accum[i][j] = fma(a[i / RUN].at[i % RUN], b[j / RUN].at[j % RUN], accum[i][j]);
    }
};

DEVICE void multiply_tile(const Parameters &p, const Tile &tile, int row, int column,
                          Accum (&accum)[OWN_M][OWN_N]) {
    Stage *const stages = (Stage *)shared_memory();
    Either<is_quantized<A>, DequantizingLoader<A, A_WIDTH>, Loader<A, A_WIDTH>> a(p, tile);
    Either<is_quantized<B>, DequantizingLoader<B, B_WIDTH>, Loader<B, B_WIDTH>> b(p, tile);
    Index held = tile.k_begin; // the k-block in the loaders' registers
    // The last turns fetch the last k-block again, which keeps the loads out of a branch.
    const auto advance = [&](Stage &into) {
        a.put(into.a, tile.k_end - held);
        b.put(into.b, tile.k_end - held);
        if (tile.k_end - held > TILE_K) held += TILE_K;
        a.fetch(p, held, tile.k_end);
        b.fetch(p, held, tile.k_end);
    };
    a.fetch(p, held, tile.k_end);
    b.fetch(p, held, tile.k_end);
    advance(stages[0]);
    __syncthreads();

    Factors next(stages[0], 0, row, column);
    int turn = 0;
#pragma unroll 1
    for (Index first = tile.k_begin; first < tile.k_end; first += TILE_K, turn ^= 1) {
#pragma unroll
        for (int k = 1; k <= TILE_K; k++) {
            const Factors now = next;
            if (k == TILE_K - 2) advance(stages[turn ^ 1]);
            if (k == TILE_K) __syncthreads();
            next = Factors(stages[turn ^ (k == TILE_K)], k % TILE_K, row, column);
            now.multiply(accum);
        }
    }
}

DEVICE void compute_tile(const Parameters &p, const Tile &tile) {
    // A warp covers 8 runs across and 4 down, so each of its reads is one line of banks.
    constexpr int LANES_ACROSS = ACROSS < 8 ? ACROSS : 8, WARPS_ACROSS = ACROSS / LANES_ACROSS;
    const int lane = threadIdx.x % WARP_THREADS, warp = threadIdx.x / WARP_THREADS;
    const int column = (warp % WARPS_ACROSS * LANES_ACROSS + lane % LANES_ACROSS) * RUN;
    const int row =
        (warp / WARPS_ACROSS * (WARP_THREADS / LANES_ACROSS) + lane / LANES_ACROSS) * RUN;

    Accum accum[OWN_M][OWN_N] = {};
    if (tile.k_begin < tile.k_end) multiply_tile(p, tile, row, column, accum);

    const Offsets batch = batch_offsets(p, tile.batch);
#pragma unroll
    for (int i = 0; i < OWN_M; i++)
        deliver<RUN, OWN_N / RUN, ACROSS * RUN>(
            p, tile, batch, tile.row + row + i / RUN * DOWN * RUN + i % RUN, tile.column + column,
            [&](int j) { return &accum[i][j * RUN]; });
}

KERNEL(THREADS, LEAN ? 2 : 1)
matmul_cores(const __grid_constant__ Parameters p) {
    pdl_sync();
    if constexpr (WIDE) {
        PersistentScheduler<> scheduler = {p};
#pragma unroll 1
        for (Tile tile; scheduler.next(tile);) {
            compute_tile(p, tile);
            __syncthreads();
        }
    } else if (!is_spare(p, blockIdx.x)) {
        compute_tile(p, tile_at(p, blockIdx.x));
    }
}
