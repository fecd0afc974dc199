// One row of A by B, or a few rows that each have an expert, from sm_90 on. A row's blocks share
// B's pairs of rows evenly. A unit of work is one k-block of one pair, and the warps take units in
// turn from a ring in shared memory. A block takes half an SM, so the next kernel has room to fill
// its own ring, and memory stays busy while one grid ends and the next gets its row.
//
// In step s of a unit, lane l reads vector l of 512 bytes of both rows. Quad g gives the tensor
// cores rows g and g + 8, whose codes share a scale, and their k of A come in as column g ^ 2s. So
// each lane is left with the sums of just one step.
#pragma slot constants

#include "device/decode.cu"
#include "device/tma.cu"
#include "matmul/epilogue.cu"
#include "matmul/norm.cu"
#include "matmul/quantized.cu"

typedef Stored<A> Half;
typedef Quantized<B> Q;
typedef RowNorms<VECTOR_BYTES / sizeof(Half)> Norms;

constexpr int WARPS = THREADS / WARP_THREADS, STEPS = 4;
constexpr int LANE_VECTORS = 16 / CODE_BITS<B>; // of A, for each of B
constexpr int QUAD_K = 8 * GEMV_QUAD_BYTES / CODE_BITS<B>;
static_assert(TILE_K == WARP_THREADS * QUAD_K && GEMV_ROW_BYTES == WARP_THREADS * GEMV_QUAD_BYTES,
              "a quad has a step for each of its lanes");

DEVICE int lesser(int a, int b) { return a < b ? a : b; }
DEVICE u32 lane_id() { return threadIdx.x % WARP_THREADS; }
DEVICE u32 own_step() { return lane_id() % 4 ^ lane_id() / 8; }

// ---- A ----

// A lane's vectors of one step lie a warp apart, which keeps its reads to their own banks.
DEVICE Fragment &vector_of_a(char *shared, u32 number) {
    const u32 within = number % (WARP_THREADS * LANE_VECTORS);
    Fragment *const step = (Fragment *)shared + (number - within);
    return step[within % LANE_VECTORS * WARP_THREADS + within / LANE_VECTORS];
}

// A thread copies every THREADS-th vector of tensor I's row.
template <int I, class Place>
DEVICE void copy_row(const Parameters &p, i64 start, const Place &place) {
#pragma unroll 1
    for (u32 v = threadIdx.x; v < u32(p.k) / 8; v += THREADS)
        cp_async(&place(v), data<I>(p.arguments) + start + 8 * v, true);
    cp_async_commit();
}

// Normalises the vectors that it copied, and puts them in the order that decode_u4 gives. With zero
// points, it also adds up each QUAD_K elements.
DEVICE void finish_a(const Parameters &p, char *shared) {
    typedef Norms::Chunk Chunk;
    const u32 vectors = u32(p.k) / 8;
    const Norms norms((real *)(shared + p.squares_at), 1);
    real factor = 0;
    cp_async_wait<0>();
    if constexpr (NORM) {
#pragma unroll 2
        for (u32 v = threadIdx.x; v < vectors; v += THREADS)
            Norms::add_squares(bit_cast<Chunk>(Fragment(vector_of_a(shared, v))), factor);
        norms.gather(factor);
        factor = norms.factor(p, 0);
    }
#pragma unroll 2
    for (u32 v = threadIdx.x; (NORM || CODE_BITS<B> == 4) && v - lane_id() < vectors;
         v += THREADS) {
        Fragment own = vector_of_a(shared, v);
        if constexpr (NORM) {
            const Fragment weights = ((Fragment *)(shared + p.partials_at))[v];
            own = bit_cast<Fragment>(
                Norms::apply(bit_cast<Chunk>(own), factor, bit_cast<Chunk>(weights)));
        }
        if constexpr (Q::ZERO) {
            f32 sum = 0;
            for (const f32 x : convert_all<f32>(bit_cast<Chunk>(own)).at) sum += x;
#pragma unroll
            for (int other = 1; other < QUAD_K / 8; other *= 2)
                sum += __shfl_xor_sync(~0u, sum, other);
            if (v % (QUAD_K / 8) == 0) ((f32 *)(shared + p.sums_of_a_at))[v / (QUAD_K / 8)] = sum;
        }
        if constexpr (CODE_BITS<B> == 4)
            own = {{prmt(own.at[0], own.at[2], 0x5410), prmt(own.at[0], own.at[2], 0x7632),
                    prmt(own.at[1], own.at[3], 0x5410), prmt(own.at[1], own.at[3], 0x7632)}};
        vector_of_a(shared, v) = own;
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
        return lesser(int(p.k) / 8 * CODE_BITS<B> - k_block * GEMV_ROW_BYTES, GEMV_ROW_BYTES);
    }
};

// The scales and zero points of both rows, in the lane's own step.
struct Companions {
    Stored<Q::SCALE> scales[2];
    Stored<Q::ZERO> zeros[2];
};

// A block's share of B, and its ring. Every unit has an mbarrier of its own.
struct Weights {
    const Parameters &p;
    char *shared;
    int first_pair, units;
    i64 codes_start, scales_start, zeros_start;

    DEVICE void choose(Index expert) {
        codes_start = ROUTED ? batch_offset<B>(p, expert) : 0;
        scales_start = ROUTED ? batch_offset<Q::SCALE>(p, expert) : 0;
        zeros_start = ROUTED ? batch_offset<Q::ZERO>(p, expert) : 0;
    }

    DEVICE Unit unit(int number) const {
        const int k_block = divmod(number, p.k_blocks);
        return {first_pair + number, k_block};
    }
    // A last pair with one row has it twice.
    DEVICE Index row(const Unit &of, int i) const {
        return stored_row<B>(p, lesser(2 * of.pair + i, int(p.n) - 1));
    }
    DEVICE const char *codes(const Unit &of, int i) const {
        return (const char *)(data<B>(p.arguments) + codes_start + row_offset<B>(p, row(of, i))) +
               of.k_block * GEMV_ROW_BYTES;
    }
    template <int I> DEVICE const Stored<I> *companion(const Unit &of, int i) const {
        const Index block = block_at<B>(of.is_inside(p) ? of.own_quad() * QUAD_K : 0);
        return data<I>(p.arguments) + (I == Q::SCALE ? scales_start : zeros_start) +
               row_offset<I>(p, row(of, i)) + block * p.matrices[I].columns.stride;
    }
    DEVICE u64 *barrier(int number) const { return (u64 *)(shared + p.barriers_at) + number; }
    DEVICE char *stage(int at) const { return shared + p.ring_at + at * 2 * GEMV_ROW_BYTES; }

    DEVICE void load(int number, int at) const {
        const Unit own = unit(number);
        if (!elect_one()) return;
        mbarrier_arrive_expect_tx(barrier(number), 2 * own.row_bytes(p));
#pragma unroll
        for (int i = 0; i < 2; i++)
            cp_async_bulk(stage(at) + i * GEMV_ROW_BYTES, codes(own, i), own.row_bytes(p),
                          barrier(number));
    }

    DEVICE Companions companions(int number) const {
        const Unit own = unit(lesser(number, units - 1));
        Companions found = {};
#pragma unroll
        for (int i = 0; i < 2; i++) {
            if constexpr (Q::SCALE) found.scales[i] = load_one(companion<Q::SCALE>(own, i));
            if constexpr (Q::ZERO) found.zeros[i] = load_one(companion<Q::ZERO>(own, i));
        }
        return found;
    }

    // Fills the ring, brings all the companions to the L2 cache, and gives the warp's first.
    DEVICE Companions start(int warp) const {
#pragma unroll 1
        for (int number = warp; number < lesser(units, p.stages); number += WARPS)
            load(number, number);
        const Companions first = companions(warp);
#pragma unroll 1
        for (int number = warp + WARPS; (Q::SCALE || Q::ZERO) && number < units; number += WARPS)
#pragma unroll
            for (int i = 0; i < 2; i++) {
                if constexpr (Q::SCALE) prefetch_l2(companion<Q::SCALE>(unit(number), i));
                if constexpr (Q::ZERO) prefetch_l2(companion<Q::ZERO>(unit(number), i));
            }
        return first;
    }

    DEVICE void prefetch(int first) const {
#pragma unroll 1
        for (int number = first; number < lesser(units, p.prefetched); number += WARPS) {
            const Unit own = unit(number);
            if (elect_one())
                for (int i = 0; i < 2; i++) cp_async_bulk_prefetch(codes(own, i), own.row_bytes(p));
        }
    }
};

// ---- The product ----

// The part of a lane's codes that meets its vector j of A.
template <class Code> DEVICE Fragment decode(const Fragment &codes, int j, u32 bias) {
    if constexpr (CODE_BITS<B> == 4)
        return decode_u4<Half>(codes.at[j], bias);
    else if constexpr (sizeof(Code) == 1)
        return decode_words<Half, Code>(codes.at[2 * j], codes.at[2 * j + 1]);
    else
        return codes;
}

// Past the end of k a quad multiplies whatever is there.
DEVICE void multiply(const Fragment *a, const Fragment *b, const u32 (&biases)[2], f32 (&own)[2]) {
    f32 sums[STEPS][4] = {};
    Fragment codes[2];
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        u32 bias[2];
#pragma unroll
        for (int i = 0; i < 2; i++) {
            codes[i] = b[(i * STEPS + step) * WARP_THREADS + lane_id()];
            bias[i] =
                Q::ZERO ? __shfl_sync(~0u, biases[i], lane_id() ^ own_step() ^ step) : biases[i];
        }
#pragma unroll
        for (int j = 0; j < LANE_VECTORS; j++) {
            const Fragment x = a[(step * LANE_VECTORS + j) * WARP_THREADS + (lane_id() ^ 8 * step)];
            const Fragment upper = decode<Stored<B>>(codes[0], j, bias[0]);
            const Fragment lower = decode<Stored<B>>(codes[1], j, bias[1]);
#pragma unroll
            for (int w = 0; w < 4; w += 2)
                mma_sync<Half>(
                    sums[step],
                    Fragment{{upper.at[w], lower.at[w], upper.at[w + 1], lower.at[w + 1]}}, x.at[w],
                    x.at[w + 1]);
        }
    }
#pragma unroll
    for (int step = 0; step < STEPS; step++)
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (step == 0 || step == own_step())
                own[i] = lane_id() & 4 ? sums[step][2 * i + 1] : sums[step][2 * i];
}

// Each half of the warp gets the sum of one row. Decoding takes off the whole part of a zero point,
// and the rest meets the sum of A.
DEVICE f32 add_up(const Parameters &p, const char *shared, const Unit &unit, const char *stage,
                  const Companions &given) {
    f32 fractions[2], sums[2];
    u32 biases[2];
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const f32 zero = Q::ZERO ? scale_value(given.zeros[i]) : Q::ZERO_POINT;
        const f32 whole = whole_zero_point(Q::FORMAT, zero);
        biases[i] = zero_addend<Half>(whole);
        fractions[i] = whole - zero;
    }
    multiply((const Fragment *)shared + unit.k_block * (TILE_K / 8), (const Fragment *)stage,
             biases, sums);
#pragma unroll
    for (int i = 0; i < 2; i++) {
        const f32 of_a = Q::ZERO ? ((const f32 *)(shared + p.sums_of_a_at))[unit.own_quad()] : 0;
        if constexpr (CODE_BITS<B> == 4) sums[i] *= 1 << INTEGER_SHIFT<Half>;
        if (Q::ZERO && fractions[i] != 0) sums[i] = fma(fractions[i], of_a, sums[i]);
        if constexpr (Q::SCALE) sums[i] *= scale_value(given.scales[i]);
        if (!unit.is_inside(p)) sums[i] = 0;
    }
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
    const auto copy_norm = [&] {
        if constexpr (NORM)
            copy_row<NORM>(p, 0, [&](u32 v) -> Fragment & { return ((Fragment *)partials)[v]; });
    };

#pragma unroll 1
    for (int number = threadIdx.x; number < units; number += THREADS)
        mbarrier_init(weights.barrier(number), 1);
    __syncthreads();
    Companions next;
    if constexpr (EARLY) {
        copy_norm();
        next = weights.start(warp);
    } else if constexpr (ROUTED) {
        prefetch_guess(p, weights, row, warp);
    } else {
        weights.prefetch(warp);
    }
    pdl_sync();

    copy_row<A>(p, row_offset<A>(p, row),
                [&](u32 v) -> Fragment & { return vector_of_a(shared, v); });
    if constexpr (!EARLY) {
        copy_norm();
        if (!find_expert(p, tile, pairs)) return cp_async_wait<0>();
        weights.choose(tile.batch);
        next = weights.start(warp);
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
        const Companions given = next;
        next = weights.companions(number + WARPS);
        mbarrier_wait(weights.barrier(number), 0);
        const f32 sum = add_up(p, shared, weights.unit(number), weights.stage(at), given);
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
