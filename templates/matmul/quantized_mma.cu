// Quantised factors on the tensor cores of sm_80 and later: the kernels few_rows and mma. A block
// owns a tile, and a warp WARP_M by WARP_N of it in one part of each k-block. With few rows, the
// warps share k among them, and add up their sums at the end. Copies run STAGES - 1 k-blocks ahead.
// The blocks of a cluster share a tile's k too, and send their sums to the first.
#pragma slot constants

#include "device/cluster.cu"
#include "matmul/epilogue.cu"
#include "matmul/quantized_norm.cu"
#include "matmul/quantized_warp.cu"

typedef Accum TileSums[TILE_M][TILE_N + FEW_ROWS_PADDING];
constexpr int INBOX_AT =
    quantized_shared_bytes(STAGES * STAGE_BYTES, TABLE_WORDS, WARPS_K * sizeof(TileSums));
static_assert(INBOX_AT + inbox_bytes(TILE_M, TILE_N, CLUSTER_K) == SHARED_BYTES,
              "the host gives other shared memory");

typedef Vector<Accum, QUANTIZED_OUT_WIDTH> Run;
constexpr int RUNS_ACROSS = TILE_N / QUANTIZED_OUT_WIDTH;

struct Inbox {
    Run runs[CLUSTER_K - 1 + (CLUSTER_K == 1)][TILE_M * RUNS_ACROSS];
    u64 barrier;
};

// So many k-blocks of B are on their way to the L2 cache while the grid before drains. That reads
// no value, so B need not be constant. With LEAVES_ROOM, the next grid starts only when this one
// has asked for its last k-block, so that its prefetches come when memory would otherwise be idle.
constexpr int PREFETCHED = 2;

struct Loaders {
    CodeLoader<A> a;
    CodeLoader<B> b;
    ScaleLoader<A> scales_a;
    ScaleLoader<B> scales_b;

    DEVICE Loaders(const Parameters &p, const Tile &tile, char *stages)
        : a(p, tile, stages), b(p, tile, stages),
          scales_a(p, tile, stages + CODE_BYTES, tables_after(stages)),
          scales_b(p, tile, stages + CODE_BYTES + 4 * ScaleLoader<A>::STAGE_WORDS,
                   tables_after(stages)) {}

    DEVICE void copy(int stage, Index k, Index end) {
        if (k < end) {
            b.copy(stage);
            scales_b.copy(stage, k);
            if (!NORM) a.copy(stage);
            scales_a.copy(stage, k);
            if (LEAVES_ROOM && end - k <= TILE_K) pdl_launch_dependents();
        }
        cp_async_commit();
    }
};

// The bias and the outer scales would otherwise come from memory after the last product.
DEVICE void prefetch_epilogue(const Parameters &p, const Tile &tile, const Offsets &batch) {
    const Index column = tile.column + threadIdx.x;
    if (SPLIT || threadIdx.x >= TILE_N || column >= Index(p.n)) return;
    const Offsets row = row_offsets(p, tile, batch, tile.row);
    for_each<BIAS, INPUTS>([&](auto tensor) {
        constexpr int I = tensor.value;
        if (Tensor<I>::access != ACCESS_NONE && is_given<I>(p))
            prefetch_l2(
                data<I>(p.arguments) + row.of[I] +
                column_offset<I>(p, is_paired<I> ? stored_row<B>(p, column) : column >> GATED));
    });
}

// A block's part of its cluster's tile: whole k-blocks, and maybe none.
DEVICE Tile own_tile(const Parameters &p) {
    Tile tile = tile_at(p, blockIdx.x / CLUSTER_K);
    if constexpr (CLUSTER_K > 1) {
        const Index all = tile.k_end - tile.k_begin,
                    share = ((all - 1) / (CLUSTER_K * TILE_K) + 1) * TILE_K;
        const Index before = blockIdx.x % CLUSTER_K * share;
        tile.k_begin += before < all ? before : all;
        if (all - before > share) tile.k_end = tile.k_begin + share;
    }
    return tile;
}

// A thread owns runs of a row. It adds them up in the order of the warps, and then of the blocks.
template <int BLOCKS = CLUSTER_K>
DEVICE void store_tile(const Parameters &p, const Tile &tile, const Offsets &batch,
                       const TileSums *parts, Inbox &inbox) {
    const int rank = blockIdx.x % BLOCKS, runs = CodeLoader<A>::rows_in(p, tile) * RUNS_ACROSS;
    if constexpr (BLOCKS > 1) {
        cluster_wait();
        if (rank == 0 && threadIdx.x == 0)
            mbarrier_arrive_expect_tx(&inbox.barrier, (BLOCKS - 1) * runs * sizeof(Run));
    }
#pragma unroll 1
    for (int own = threadIdx.x; own < runs; own += THREADS) {
        const int row = own / RUNS_ACROSS, column = own % RUNS_ACROSS * QUANTIZED_OUT_WIDTH;
        Run sums = {};
        const auto add = [&](Run part) {
#pragma unroll
            for (int lane = 0; lane < QUANTIZED_OUT_WIDTH; lane++) sums.at[lane] += part.at[lane];
        };
#pragma unroll
        for (int w = 0; w < WARPS_K; w++) add(*(const Run *)&parts[w][row][column]);
        if constexpr (BLOCKS > 1) {
            if (rank > 0) {
                st_async_v4(sums, &inbox.runs[rank - 1][own], &inbox.barrier, 0);
                continue;
            }
            mbarrier_wait_cluster(&inbox.barrier, 0);
#pragma unroll
            for (int other = 0; other < BLOCKS - 1; other++) add(inbox.runs[other][own]);
        }
        deliver<QUANTIZED_OUT_WIDTH, 1, 1>(p, tile, batch, tile.row + row, tile.column + column,
                                           [&](int) { return sums.at; });
    }
}

template <int BLOCKS = CLUSTER_K> DEVICE void open_inbox(Inbox &inbox) {
    if constexpr (BLOCKS > 1) {
        if (threadIdx.x == 0) mbarrier_init(&inbox.barrier, 1);
        __syncwarp();
        cluster_arrive_relaxed();
    }
}

KERNEL(THREADS, BLOCKS_AN_SM) matmul_quantized_mma(const __grid_constant__ Parameters p) {
    if (is_spare(p, blockIdx.x / CLUSTER_K)) return;
    const Tile tile = own_tile(p);
    CodeLoader<B>::prefetch(p, tile, PREFETCHED * TILE_K);
    char *const shared = held_shared_memory();
    Loaders loaders(p, tile, shared);
    WarpProduct product(shared);
    loaders.scales_b.prefetch(tile.k_begin);
    Inbox &inbox = *(Inbox *)(shared_memory() + INBOX_AT);
    open_inbox(inbox);
    pdl_wait();
    if (!LEAVES_ROOM) pdl_launch_dependents();

#pragma unroll 1
    for (int s = 0; s < STAGES - 1; s++)
        loaders.copy(s * STAGE_BYTES, tile.k_begin + s * TILE_K, tile.k_end);
    const Offsets batch = batch_offsets(p, tile.batch);
    prefetch_epilogue(p, tile, batch);

    if constexpr (NORM) stage_normalized(p, tile, shared);

    KBlock block = {0, 0};
    int writing = (STAGES - 1) * STAGE_BYTES;
#pragma unroll 1
    for (Index k = tile.k_begin; k < tile.k_end; k += TILE_K) {
        cp_async_wait<STAGES - 2>();
        bool any_offset = loaders.scales_a.fill(block.stage, block.set, k) |
                          loaders.scales_b.fill(block.stage, block.set, k);
        if constexpr (has_offsets<A> || has_offsets<B>)
            any_offset = __syncthreads_or(any_offset);
        else
            __syncthreads();
        loaders.copy(writing, k + (STAGES - 1) * TILE_K, tile.k_end);

        product.add<CODES>(block);
        // Whole zero points of u4 leave no offsets.
        if constexpr (has_offsets<A> || has_offsets<B>)
            if (any_offset) product.add<has_offsets<A> ? A_OFFSETS : B_OFFSETS>(block);
        writing = block.stage;
        block.stage = writing == (STAGES - 1) * STAGE_BYTES ? 0 : writing + STAGE_BYTES;
        if (NORM && block.stage == 0) product.places[A] += ROW_BYTES<A>;
        block.set = TABLE_WORDS - block.set;
    }

    TileSums *const parts = (TileSums *)shared_memory();
    __syncthreads();
    product.write_to(parts[product.depth]);
    __syncthreads();
    store_tile(p, tile, batch, parts, inbox);
}
