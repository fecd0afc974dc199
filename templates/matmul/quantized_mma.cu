// Quantised factors on the tensor cores of sm_80 and later: the kernels few_rows and mma. A block
// owns a tile, and a warp WARP_M by WARP_N of it in one part of each k-block. With few rows, the
// warps share k among them, and add up their sums at the end. Copies run STAGES - 1 k-blocks ahead.
// A copy that waits for memory holds up its warp, so the first LOADER_WARPS do not multiply.
// The blocks of a cluster share a tile's k too, and send their sums to the first.
#pragma slot constants

#include "device/cluster.cu"
#include "matmul/epilogue.cu"
#include "matmul/quantized_norm.cu"
#include "matmul/quantized_tma.cu"
#include "matmul/quantized_warp.cu"

typedef Accum TileSums[TILE_M][TILE_N + FEW_ROWS_PADDING];
constexpr int INBOX_AT =
    quantized_shared_bytes(STAGES * STAGE_BYTES, TABLE_WORDS, WARPS_K * sizeof(TileSums));
static_assert(INBOX_AT + inbox_bytes(TILE_M, TILE_N, CLUSTER_K) + TMA_CODES * CODE_BARRIER_BYTES ==
                  SHARED_BYTES,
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
constexpr int PREFETCHED = 3;

typedef Either<TMA_CODES, TmaCodeLoader<Parameters>, CodeLoader<B>> LoaderOfB;

struct Loaders {
    CodeLoader<A> a;
    LoaderOfB b;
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

// In place of a part that a role has no use for.
struct Idle {
    template <class... Any> DEVICE Idle(const Any &...) {}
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

// A loader owns runs of a row. It adds them up in the order of the warps, and then of the blocks.
// Warps that only load first ask for the epilogue's inputs, while the others end their products.
template <int BLOCKS = CLUSTER_K>
DEVICE void store_tile(const Parameters &p, const Tile &tile, const Offsets &batch,
                       const TileSums *parts, Inbox &inbox) {
    constexpr bool ASKS_EARLY = LOADER_WARPS && !SPLIT && !ROTARY;
    constexpr int TURNS = ASKS_EARLY ? (TILE_M * RUNS_ACROSS + LOADERS - 1) / LOADERS : 1;
    const int rank = blockIdx.x % BLOCKS, runs = CodeLoader<A>::rows_in(p, tile) * RUNS_ACROSS;
    const auto column_of = [](int run) { return run % RUNS_ACROSS * QUANTIZED_OUT_WIDTH; };
    Inputs<QUANTIZED_OUT_WIDTH> inputs[TURNS];
    Stored<OUT> *outs[TURNS];
#pragma unroll
    for (int turn = 0; turn < ASKS_EARLY * TURNS && turn * LOADERS < runs; turn++) {
        const int own = threadIdx.x + turn * LOADERS;
        const Offsets offsets = row_offsets(p, tile, batch, tile.row + own / RUNS_ACROSS);
        inputs[turn].take(p, offsets, tile.column + column_of(own));
        outs[turn] = data<OUT>(p.arguments) + offsets.of[OUT];
    }
    if constexpr (LOADER_WARPS) __syncthreads();
    __syncthreads();
    if constexpr (BLOCKS > 1) {
        cluster_wait();
        if (rank == 0 && threadIdx.x == 0)
            mbarrier_arrive_expect_tx(&inbox.barrier, (BLOCKS - 1) * runs * sizeof(Run));
    }
#pragma unroll 1
    for (int first = threadIdx.x; first < runs; first += TURNS * LOADERS) {
#pragma unroll
        for (int turn = 0; turn < TURNS && first + turn * LOADERS < runs; turn++) {
            const int own = first + turn * LOADERS, row = own / RUNS_ACROSS;
            Run sums = {};
            const auto add = [&](Run part) {
#pragma unroll
                for (int lane = 0; lane < QUANTIZED_OUT_WIDTH; lane++)
                    sums.at[lane] += part.at[lane];
            };
#pragma unroll
            for (int w = 0; w < WARPS_K; w++) add(*(const Run *)&parts[w][row][column_of(own)]);
            if constexpr (BLOCKS > 1) {
                if (rank > 0) {
                    st_async_v4(sums, &inbox.runs[rank - 1][own], &inbox.barrier, 0);
                    continue;
                }
                mbarrier_wait_cluster(&inbox.barrier, 0);
#pragma unroll
                for (int other = 0; other < BLOCKS - 1; other++) add(inbox.runs[other][own]);
            }
            const Index column = tile.column + column_of(own);
            if constexpr (ASKS_EARLY)
                store_lanes(p, outs[turn], column >> GATED, inputs[turn].finish(p, sums.at));
            else
                deliver<QUANTIZED_OUT_WIDTH, 1, 1>(p, tile, batch, tile.row + row, column,
                                                   [&](int) { return sums.at; });
        }
        if (ASKS_EARLY) break;
    }
}

template <int BLOCKS = CLUSTER_K> DEVICE void open_inbox(Inbox &inbox) {
    if constexpr (BLOCKS > 1) {
        if (threadIdx.x == 0) mbarrier_init(&inbox.barrier, 1);
        __syncwarp();
        cluster_arrive_relaxed();
    }
}

// The barrier after a set of tables is filled. It gives whether any loader has seen an offset.
// Warps that only load say so in the padding of a line. A __syncthreads_or would have a constant
// operand in the other warps, and ptxas 13.0 may then run it twice.
template <bool LOADS> DEVICE bool publish(u32 *tables, bool seen) {
    constexpr int I = has_offsets<A> ? A : B;
    if constexpr (!has_offsets<I>) {
        __syncthreads();
        return false;
    } else if constexpr (!LOADER_WARPS) {
        return __syncthreads_or(seen);
    } else {
        static_assert(LOADER_WARPS <= SCALE_LINE_PADDING, "each has a word there");
        u32 *const votes = tables + FIRST_WORD<I> + TILE_ROWS<I>;
        if constexpr (LOADS) {
            const u32 lanes = __ballot_sync(~0u, seen);
            if (threadIdx.x % WARP_THREADS == 0) votes[threadIdx.x / WARP_THREADS] = lanes;
        }
        __syncthreads();
        u32 all = 0;
#pragma unroll
        for (int warp = 0; warp < LOADER_WARPS; warp++) all |= votes[warp];
        return all != 0;
    }
}

// What a warp does in its role. All roles meet at the same barriers.
template <bool LOADS, bool MULTIPLIES> DEVICE void work(const Parameters &p) {
    const Tile tile = own_tile(p);
    if (LOADS) LoaderOfB::prefetch(p, tile, PREFETCHED * TILE_K);
    char *const shared = held_shared_memory();
    Either<LOADS, Loaders, Idle> loaders(p, tile, shared);
    Either<MULTIPLIES, WarpProduct, Idle> product(shared);
    if constexpr (LOADS) loaders.scales_b.prefetch(tile.k_begin);
    Inbox &inbox = *(Inbox *)(shared_memory() + INBOX_AT);
    open_inbox(inbox);
    pdl_wait();
    if (!LEAVES_ROOM) pdl_launch_dependents();

#pragma unroll 1
    for (int s = 0; s < STAGES - 1; s++)
        if constexpr (LOADS) loaders.copy(s * STAGE_BYTES, tile.k_begin + s * TILE_K, tile.k_end);
    const Offsets batch = batch_offsets(p, tile.batch);
    if (LOADS) prefetch_epilogue(p, tile, batch);

    if constexpr (NORM) stage_normalized(p, tile, shared);

    KBlock block = {0, 0};
    int writing = (STAGES - 1) * STAGE_BYTES, parity = 0;
#pragma unroll 1
    for (Index k = tile.k_begin; k < tile.k_end; k += TILE_K) {
        bool any_offset = false;
        if constexpr (LOADS) {
            cp_async_wait<STAGES - 2>();
            any_offset = loaders.scales_a.fill(block.stage, block.set, k) |
                         loaders.scales_b.fill(block.stage, block.set, k);
        }
        any_offset = publish<LOADS>(tables_after(shared) + block.set, any_offset);
        if constexpr (LOADS) loaders.copy(writing, k + (STAGES - 1) * TILE_K, tile.k_end);

        if constexpr (MULTIPLIES) {
            if constexpr (TMA_CODES) mbarrier_wait(code_barrier(block.stage), parity);
            product.template add<CODES>(block);
            // Whole zero points of u4 leave no offsets.
            if constexpr (has_offsets<A> || has_offsets<B>)
                if (any_offset) product.template add<has_offsets<A> ? A_OFFSETS : B_OFFSETS>(block);
        }
        writing = block.stage;
        block.stage = writing == (STAGES - 1) * STAGE_BYTES ? 0 : writing + STAGE_BYTES;
        if constexpr (NORM && MULTIPLIES)
            if (block.stage == 0) product.places[A] += ROW_BYTES<A>;
        if (block.stage == 0) parity ^= 1;
        block.set = TABLE_WORDS - block.set;
    }

    TileSums *const parts = (TileSums *)shared_memory();
    if constexpr (MULTIPLIES) {
        __syncthreads();
        product.write_to(parts[product.depth]);
    }
    if constexpr (LOADS) return store_tile(p, tile, batch, parts, inbox);
    __syncthreads();
    if constexpr (CLUSTER_K > 1) cluster_wait();
}

KERNEL(THREADS, BLOCKS_AN_SM) matmul_quantized_mma(const __grid_constant__ Parameters p) {
    if (is_spare(p, blockIdx.x / CLUSTER_K)) return;
    if constexpr (!LOADER_WARPS)
        work<true, true>(p);
    else if (uniform(threadIdx.x / WARP_THREADS) < LOADER_WARPS)
        work<true, false>(p);
    else
        work<false, true>(p);
}
