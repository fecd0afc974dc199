// One row of A by B, or a few rows that each have an expert, from sm_90 on. A row's blocks share
// B's bands of TILE_N rows evenly. A unit of work is one k-block of one band, and the warps take
// units in turn from a ring in shared memory. A block takes about half an SM, so the next kernel
// has room to fill its own ring, and memory stays busy while one grid ends and the next gets its
// row.
#pragma slot constants

#include "device/tma.cu"
#include "matmul/epilogue.cu"
#include "matmul/gemv_sums.cu"
#include "matmul/norm.cu"

typedef RowNorms<VECTOR_BYTES / sizeof(Half)> Norms;

constexpr int WARPS = THREADS / WARP_THREADS;

// ---- A ----

// A thread copies every THREADS-th vector of tensor I's row.
template <int I> DEVICE void copy_row(const Parameters &p, i64 start, void *to) {
#pragma unroll 1
    for (u32 v = threadIdx.x; v < u32(p.k) / 8; v += THREADS)
        cp_async((Fragment *)to + staged_vector(v), data<I>(p.arguments) + start + 8 * v, true);
    cp_async_commit();
}

// A thread normalises the vectors that it copied, and puts each in the decoder's order.
DEVICE void finish_a(const Parameters &p, char *shared) {
    typedef Norms::Chunk Chunk;
    Fragment *const a = (Fragment *)shared, *const weights = (Fragment *)(shared + p.partials_at);
    [[maybe_unused]] real factor = 1;
    cp_async_wait<0>();
    if constexpr (NORM) {
        const Norms norms((real *)(shared + p.squares_at), 1);
        real squares = 0;
#pragma unroll 2
        for (u32 v = threadIdx.x; v < u32(p.k) / 8; v += THREADS)
            Norms::add_squares(bit_cast<Chunk>(Fragment(a[staged_vector(v)])), squares);
        norms.gather(squares);
        factor = norms.factor(p, 0);
    }
#pragma unroll 2
    for (u32 v = threadIdx.x; (NORM || IS_REORDERED) && v < u32(p.k) / 8; v += THREADS) {
        const u32 at = staged_vector(v);
        Fragment x = a[at];
        if constexpr (NORM)
            x = bit_cast<Fragment>(
                Norms::apply(bit_cast<Chunk>(x), factor, bit_cast<Chunk>(Fragment(weights[at]))));
        a[at] = in_decoded_order(x);
    }
    __syncthreads();
}

// ---- B ----

// A block's share of B, and its ring. Every unit has an mbarrier of its own.
struct Weights {
    const Parameters &p;
    char *shared;
    int units;
    i64 expert_bytes[PART_END]; // from the first expert to this one

    DEVICE Band &band(int number) const { return ((Band *)(shared + p.bands_at))[number]; }

    // The whole block calls it. Rows past the edge repeat the last.
    DEVICE void find_rows(int first, int count) const {
#pragma unroll 1
        for (u32 i = threadIdx.x; i < count; i += THREADS) {
            const Index row = stored_row<B>(p, lesser(first + int(i), int(p.n) - 1));
            for_each_part<CODES>([&](auto part) {
                constexpr int T = TENSOR<part.value>;
                band(i / TILE_N).starts[PARTS_BEFORE<part.value>][i % TILE_N] =
                    (const char *)(data<T>(p.arguments) + row_offset<T>(p, row));
            });
        }
    }

    DEVICE void choose(Index expert) {
        for_each_part<CODES>([&](auto part) {
            constexpr int T = TENSOR<part.value>;
            expert_bytes[part.value] = ROUTED ? batch_offset<T>(p, expert) * sizeof(Stored<T>) : 0;
        });
    }

    DEVICE Unit unit(int number) const {
        const int k_block = divmod(number, p.k_blocks);
        return {number, k_block};
    }
    DEVICE u32 row_bytes(const Unit &of) const {
        return u32(lesser(int(p.k) - of.k_block * TILE_K, TILE_K)) / QUAD_K * GEMV_QUAD_BYTES;
    }
    DEVICE const char *source(const Unit &of, int i) const {
        return band(of.band).start<CODES>(i) + (expert_bytes[CODES] + u32(of.k_block * ROW_BYTES));
    }
    template <int PART>
    DEVICE const UnitScales::Element *element(const Unit &of, int i, int k) const {
        return (const UnitScales::Element *)(band(of.band).start<PART>(i) + expert_bytes[PART]) +
               u32(block_at<B>(k)) * p.matrices[TENSOR<PART>].columns.stride;
    }
    DEVICE u64 *barrier(int number) const { return (u64 *)(shared + p.barriers_at) + number; }
    DEVICE char *stage(int at) const { return shared + p.ring_at + at * GEMV_UNIT_BYTES; }

    DEVICE void load(int number, int at) const {
        const Unit own = unit(number);
        const char *sources[TILE_N];
#pragma unroll
        for (int i = 0; i < TILE_N; i++) sources[i] = source(own, i);
        if (!elect_one()) return;
        mbarrier_arrive_expect_tx(barrier(number), TILE_N * row_bytes(own));
#pragma unroll
        for (int i = 0; i < TILE_N; i++)
            cp_async_bulk(stage(at) + i * ROW_BYTES, sources[i], row_bytes(own), barrier(number));
    }

    DEVICE void fill_ring(int warp) const {
#pragma unroll 1
        for (int number = warp; number < lesser(units, p.stages); number += WARPS)
            load(number, number);
    }

    DEVICE void prefetch(int first) const {
#pragma unroll 1
        for (int number = first; number < lesser(units, p.prefetched); number += WARPS) {
            const Unit own = unit(number);
            if (elect_one())
                for (int i = 0; i < TILE_N; i++)
                    cp_async_bulk_prefetch(source(own, i), row_bytes(own));
        }
    }

    // The warps read the scales one unit ahead, which is early enough only from the L2 cache.
    DEVICE void prefetch_scales() const {
#pragma unroll 1
        for (int i = threadIdx.x; HAS_INNER && i < units * TILE_N; i += THREADS) {
            const Unit own = unit(i / TILE_N);
            for_each_part<SCALES>([&](auto part) {
                prefetch_l2(element<part.value>(own, i % TILE_N, own.k_block * TILE_K));
            });
        }
    }
    DEVICE UnitScales scales(int number) const {
        const Unit own = unit(number < units ? number : 0);
        const int k = own.is_inside(p) ? own.own_k() : 0;
        UnitScales found = {};
        for_each_part<SCALES>([&](auto part) {
#pragma unroll
            for (int i = 0; i < 2; i++)
                found.stored[part.value][i] =
                    load_one(element<part.value>(own, 2 * own_pair() + i, k));
        });
        return found;
    }
};

// ---- The kernel ----

// Before pdl_wait, the ids are only a guess. A routed grid waits before it lets the next one start,
// so that a product which follows it guesses right.
template <class P> DEVICE void prefetch_guess(const P &p, Weights &weights, Index row, int warp) {
    if constexpr (ROUTED) {
        const u32 guess = p.prefetched ? OwnRow(p, row).guess_expert(p) : p.groups;
        if (guess < u32(p.groups)) weights.choose(guess), weights.prefetch(warp);
    }
}

template <class P> DEVICE bool find_expert(const P &p, Tile &tile, int pairs) {
    if constexpr (ROUTED) {
        OwnRow own(p, tile.row);
        own.column = tile.column;
        if (own.clear_if_idle(p, 2 * pairs)) return false;
        tile.batch = Index(own.expert(p));
    }
    return true;
}

// This never runs, but holds so many values at once that the compiler has to give every thread
// GEMV_CLAIMED_REGISTERS. No other way raises a kernel's count.
DEVICE void claim_registers(volatile u32 *words) {
    u32 values[GEMV_CLAIMED_REGISTERS];
#pragma unroll
    for (int i = 0; i < GEMV_CLAIMED_REGISTERS; i++) values[i] = *words;
#pragma unroll
    for (int i = 0; i < GEMV_CLAIMED_REGISTERS; i++) *words = values[i];
}

KERNEL(GEMV_BOUND_THREADS, 1) matmul_gemv(const __grid_constant__ Parameters p) {
    if constexpr (!ROUTED) pdl_launch_dependents();
    char *const shared = shared_memory();
    const int warp = uniform(threadIdx.x / WARP_THREADS), k_blocks = int(p.k_blocks.value);
    const int row = ROUTED ? blockIdx.x % u32(p.m) : 0,
              block = blockIdx.x / (ROUTED ? u32(p.m) : 1);
    const int first_band = block * p.block_bands + lesser(block, p.larger_blocks);
    const int bands = p.block_bands + (block < p.larger_blocks), pairs = bands * PAIRS,
              units = bands * k_blocks;
    Weights weights = {p, shared, units};
    Tile tile = {0, 0, row, TILE_N * first_band, 0, 0, row + 1};
    const Partials partials = {shared + p.partials_at, pairs};

#pragma unroll 1
    for (int number = threadIdx.x; number < units; number += THREADS)
        mbarrier_init(weights.barrier(number), 1);
    weights.find_rows(tile.column, TILE_N * bands);
    __syncthreads();
    if constexpr (EARLY) {
        if constexpr (NORM) copy_row<NORM>(p, 0, partials.shared);
        weights.fill_ring(warp);
    } else if constexpr (ROUTED) {
        prefetch_guess(p, weights, row, warp);
    } else {
        weights.prefetch(warp);
    }
    if constexpr (!ROUTED) weights.prefetch_scales();
    UnitScales next;
    if constexpr (EARLY) next = weights.scales(warp);
    pdl_sync();

    copy_row<A>(p, row_offset<A>(p, row), shared);
    if constexpr (!EARLY) {
        if constexpr (NORM) copy_row<NORM>(p, 0, partials.shared);
        if (!find_expert(p, tile, pairs)) return cp_async_wait<0>();
        weights.choose(tile.batch);
        weights.fill_ring(warp);
        if constexpr (ROUTED) weights.prefetch_scales();
        next = weights.scales(warp);
    }
    const bool delivers = int(threadIdx.x) < pairs;
    const Index column = tile.column + 2 * threadIdx.x;
    const Offsets offsets =
        row_offsets(p, tile, ROUTED ? batch_offsets(p, tile.batch) : Offsets{}, row);
    TwoSums<Parameters> own;
    if (delivers) own.take(p, tile, offsets, row, column);
    finish_a(p, shared);

#pragma unroll 1
    for (int number = warp, at = warp; number < units; number += WARPS, at += WARPS) {
        while (at >= p.stages) at -= p.stages;
        const UnitScales scales = next;
        next = weights.scales(number + WARPS);
        mbarrier_wait(weights.barrier(number), 0);
        const Unit unit = weights.unit(number);
        partials.put(p, unit,
                     Terms((const Fragment *)shared + unit.k_block * (TILE_K / 8),
                           (const Fragment *)weights.stage(at), scales));
        // Every lane's reads have gone into those sums, so the stage is free.
        __syncwarp();
        if (number + p.stages < units) weights.load(number + p.stages, at);
    }
    __syncthreads();

    if (!delivers) return;
    f32 sums[2] = {};
    partials.add_up(p, threadIdx.x, sums);
    own.finish(p, offsets.of[OUT], column, sums);
    if (CLAIMS_REGISTERS && p.stages == 0) claim_registers((u32 *)shared);
}
