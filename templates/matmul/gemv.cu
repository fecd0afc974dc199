// One row of A by B, or a few rows that each have an expert, from sm_90 on. A row's blocks share
// B's pairs of rows evenly. A unit of work is one k-block of one pair, and the warps take units in
// turn from a ring in shared memory. A block takes half an SM, so the next kernel has room to fill
// its own ring, and memory stays busy while one grid ends and the next gets its row.
//
// In step s of a unit, lane l reads vector l of 512 bytes of both rows. Quad g gives the tensor
// cores rows g and g + 8, and their k of A come in as column g ^ 2s. So
// each lane is left with the sums of just one step.
#pragma slot constants

#include "device/mma.cu"
#include "device/tma.cu"
#include "matmul/epilogue.cu"
#include "matmul/norm.cu"

typedef Stored<A> Half;
typedef RowNorms<VECTOR_BYTES / sizeof(Half)> Norms;

constexpr int WARPS = THREADS / WARP_THREADS, STEPS = 4;
constexpr int QUAD_K = GEMV_QUAD_BYTES / sizeof(Half);
static_assert(TILE_K == WARP_THREADS * QUAD_K && GEMV_ROW_BYTES == WARP_THREADS * GEMV_QUAD_BYTES,
              "a quad has a step for each of its lanes");

DEVICE int lesser(int a, int b) { return a < b ? a : b; }
DEVICE u32 lane_id() { return threadIdx.x % WARP_THREADS; }
DEVICE u32 own_step() { return lane_id() % 4 ^ lane_id() / 8; }

// ---- A ----

// A thread copies every THREADS-th vector of tensor I's row.
template <int I> DEVICE void copy_row(const Parameters &p, i64 start, void *to) {
#pragma unroll 1
    for (u32 v = threadIdx.x; v < u32(p.k) / 8; v += THREADS)
        cp_async((Fragment *)to + v, data<I>(p.arguments) + start + 8 * v, true);
    cp_async_commit();
}

// A thread normalises the vectors that it copied.
DEVICE void finish_a(const Parameters &p, char *shared) {
    cp_async_wait<0>();
    if constexpr (NORM) {
        typedef Norms::Chunk Chunk;
        Fragment *const a = (Fragment *)shared, *const weights =
                                                    (Fragment *)(shared + p.partials_at);
        const Norms norms((real *)(shared + p.squares_at), 1);
        real squares = 0;
#pragma unroll 2
        for (u32 v = threadIdx.x; v < u32(p.k) / 8; v += THREADS)
            Norms::add_squares(bit_cast<Chunk>(Fragment(a[v])), squares);
        norms.gather(squares);
        const real factor = norms.factor(p, 0);
#pragma unroll 2
        for (u32 v = threadIdx.x; v < u32(p.k) / 8; v += THREADS)
            a[v] = bit_cast<Fragment>(Norms::apply(bit_cast<Chunk>(Fragment(a[v])), factor,
                                                   bit_cast<Chunk>(Fragment(weights[v]))));
    }
    __syncthreads();
}

// ---- B ----

struct Unit {
    int pair, k_block;

    // Where the lane's own step starts, in QUAD_K.
    DEVICE int own_quad() const { return k_block * WARP_THREADS + 8 * own_step() + lane_id() / 4; }
    DEVICE bool is_inside(const Parameters &p) const { return own_quad() * QUAD_K < int(p.k); }
    DEVICE int row_bytes(const Parameters &p) const {
        return lesser(int(p.k) * int(sizeof(Half)) - k_block * GEMV_ROW_BYTES, GEMV_ROW_BYTES);
    }
};

// A block's share of B, and its ring. Every unit has an mbarrier of its own.
struct Weights {
    const Parameters &p;
    char *shared;
    int first_pair, units;
    i64 start; // of the expert

    DEVICE void choose(Index expert) { start = ROUTED ? batch_offset<B>(p, expert) : 0; }

    DEVICE Unit unit(int number) const {
        const int k_block = divmod(number, p.k_blocks);
        return {first_pair + number, k_block};
    }
    // A last pair with one row has it twice.
    DEVICE Index row(const Unit &of, int i) const {
        return stored_row<B>(p, lesser(2 * of.pair + i, int(p.n) - 1));
    }
    DEVICE const char *source(const Unit &of, int i) const {
        return (const char *)(data<B>(p.arguments) + start + row_offset<B>(p, row(of, i))) +
               of.k_block * GEMV_ROW_BYTES;
    }
    DEVICE u64 *barrier(int number) const { return (u64 *)(shared + p.barriers_at) + number; }
    DEVICE char *stage(int at) const { return shared + p.ring_at + at * 2 * GEMV_ROW_BYTES; }

    DEVICE void load(int number, int at) const {
        const Unit own = unit(number);
        if (!elect_one()) return;
        mbarrier_arrive_expect_tx(barrier(number), 2 * own.row_bytes(p));
#pragma unroll
        for (int i = 0; i < 2; i++)
            cp_async_bulk(stage(at) + i * GEMV_ROW_BYTES, source(own, i), own.row_bytes(p),
                          barrier(number));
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
                for (int i = 0; i < 2; i++)
                    cp_async_bulk_prefetch(source(own, i), own.row_bytes(p));
        }
    }
};

// ---- The product ----

// Past the end of k a quad multiplies whatever is there.
DEVICE void multiply(const Fragment *a, const Fragment *b, f32 (&own)[2]) {
    f32 sums[STEPS][4] = {};
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        const Fragment upper = b[step * WARP_THREADS + lane_id()];
        const Fragment lower = b[(STEPS + step) * WARP_THREADS + lane_id()];
        const Fragment x = a[step * WARP_THREADS + (lane_id() ^ 8 * step)];
#pragma unroll
        for (int w = 0; w < 4; w += 2)
            mma_sync<Half>(sums[step],
                           Fragment{{upper.at[w], lower.at[w], upper.at[w + 1], lower.at[w + 1]}},
                           x.at[w], x.at[w + 1]);
    }
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (step == 0 || step == own_step())
                own[i] = lane_id() & 4 ? sums[step][2 * i + 1] : sums[step][2 * i];
}

// Each half of the warp gets the sum of one row.
DEVICE f32 add_up(const Parameters &p, const char *shared, const Unit &unit, const char *stage) {
    f32 sums[2];
    multiply((const Fragment *)shared + unit.k_block * (TILE_K / 8), (const Fragment *)stage, sums);
    if (!unit.is_inside(p)) sums[0] = sums[1] = 0;
    const bool second = lane_id() >= WARP_THREADS / 2;
    f32 sum = (second ? sums[1] : sums[0]) +
              __shfl_xor_sync(~0u, second ? sums[0] : sums[1], WARP_THREADS / 2);
#pragma unroll
    for (int other = WARP_THREADS / 4; other > 0; other /= 2)
        sum += __shfl_xor_sync(~0u, sum, other);
    return sum;
}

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

KERNEL(THREADS, 2) matmul_gemv(const __grid_constant__ Parameters p) {
    if constexpr (!ROUTED) pdl_launch_dependents();
    char *const shared = shared_memory();
    const int warp = uniform(threadIdx.x / WARP_THREADS), k_blocks = int(p.k_blocks.value);
    const int row = ROUTED ? blockIdx.x % u32(p.m) : 0,
              block = blockIdx.x / (ROUTED ? u32(p.m) : 1);
    const int first_pair = block * p.block_pairs + lesser(block, p.larger_blocks);
    const int pairs = p.block_pairs + (block < p.larger_blocks), units = pairs * k_blocks;
    Weights weights = {p, shared, first_pair, units};
    Tile tile = {0, 0, row, 2 * first_pair, 0, 0, row + 1};
    f32 *const partials = (f32 *)(shared + p.partials_at);

#pragma unroll 1
    for (int number = threadIdx.x; number < units; number += THREADS)
        mbarrier_init(weights.barrier(number), 1);
    __syncthreads();
    if constexpr (EARLY) {
        if constexpr (NORM) copy_row<NORM>(p, 0, partials);
        weights.fill_ring(warp);
    } else if constexpr (ROUTED) {
        prefetch_guess(p, weights, row, warp);
    } else {
        weights.prefetch(warp);
    }
    pdl_sync();

    copy_row<A>(p, row_offset<A>(p, row), shared);
    if constexpr (!EARLY) {
        if constexpr (NORM) copy_row<NORM>(p, 0, partials);
        if (!find_expert(p, tile, pairs)) return cp_async_wait<0>();
        weights.choose(tile.batch);
        weights.fill_ring(warp);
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
        mbarrier_wait(weights.barrier(number), 0);
        const f32 sum = add_up(p, shared, weights.unit(number), weights.stage(at));
        if (lane_id() % (WARP_THREADS / 2) == 0) partials[2 * number + (lane_id() > 0)] = sum;
        // Every lane's reads have gone into those sums, so the stage is free.
        __syncwarp();
        if (number + p.stages < units) weights.load(number + p.stages, at);
    }
    __syncthreads();

    if (!delivers) return;
    f32 sums[2] = {};
#pragma unroll 4
    for (int i = threadIdx.x * k_blocks; i < int(threadIdx.x + 1) * k_blocks; i++)
        sums[0] += partials[2 * i], sums[1] += partials[2 * i + 1];
    own.finish(p, offsets.of[OUT], column, sums);
}
