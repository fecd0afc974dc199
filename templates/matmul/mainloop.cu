// The Hopper kernel's main loop: a consumer warpgroup multiplies its rows of a tile, a k-block at a
// time, with one k-block's wgmmas in flight while the next one's are issued.
#include "matmul/tma_loader.cu"

// A warpgroup's rows are PARTS times the 64 of one wgmma.
constexpr int PARTS = TILE_M / WGMMA_M / CONSUMERS;
typedef Pipeline<STAGES, CONSUMERS * WARPGROUP_WARPS, CLUSTER, GATHERS, CLUSTER_K, CLUSTER_M>
    OperandPipeline;
typedef Accum Accumulators[PARTS][TILE_N / 2];

// wgmma reads tf32 from shared memory only where it is K-major. Any other A comes through
// registers.
constexpr bool A_IN_REGISTERS = sizeof(Stored<A>) == 4 && !A_K_MAJOR;

// A warp's fragments of such an A. Each 32 rows make a box, whose lines are values of k. Odd lanes
// read their deeper values first, so that no two lanes meet in a bank.
struct FragmentsAcross {
    static constexpr u32 LOWER = 8 * sizeof(f32), DEEPER = 4 * (LINE_BYTES + VECTOR_BYTES);
    u32 first = 0;

    DEVICE FragmentsAcross() {
        const u32 lane = threadIdx.x % WARP_THREADS,
                  row = threadIdx.x / WARP_THREADS % WARPGROUP_WARPS * SUBTILE_ROWS + lane / 4;
        if (A_IN_REGISTERS)
            first =
                held(row / 32 * 32 * LINE_BYTES + swizzled(lane % 4 + lane % 2 * 4, row % 32 / 4) +
                     row % 4 * u32(sizeof(f32)));
    }

    DEVICE Fragment load(const char *boxes, int step) const {
        const auto word = [&](u32 flip) {
            return *(const u32 *)(boxes + step * 8 * LINE_BYTES + (first ^ flip));
        };
        const Fragment read = {{word(0), word(LOWER), word(DEEPER), word(DEEPER + LOWER)}};
        const bool odd = threadIdx.x % 2;
        return odd ? Fragment{{read.at[2], read.at[3], read.at[0], read.at[1]}} : read;
    }
};

struct Mainloop {
    static constexpr int STEPS = LINE_BYTES / MMA_K_BYTES; // in a slab
    static constexpr int REGISTERS = PARTS * (TILE_N / 2 + (A_IN_REGISTERS ? 4 * STEPS : 0));

    // It depends on Sums so that only the form in use need exist.
    template <class Sums>
    using Product =
        Wgmma<sizeof(Sums) / sizeof(Accum) / PARTS * 2, Stored<A>, Stored<B>, A_K_MAJOR, B_K_MAJOR>;

    const Stages &stages;
    const int consumer; // which warpgroup this is
    OperandPipeline::State state;
    const FragmentsAcross across;
    Fragment fragments[2][STEPS / 2 * PARTS];

    // The hook after_k_block(last) runs while the tensor cores work on that k-block.
    template <class Hook>
    DEVICE void run(const Tile &tile, OperandPipeline &pipeline, Accumulators &accum,
                    const Hook &after_k_block) {
        int previous = 0;
#pragma unroll 1
        for (int k = tile.k_begin; k < tile.k_end; k += TILE_K, state.advance()) {
            const Slab &first = stages[state.stage][0];
            const u64 a = make_smem_desc(first.a[consumer * PARTS]), b = make_smem_desc(first.b);
            pipeline.consumer_wait(state);
            for_each<0, A_IN_REGISTERS ? 2 * SLABS : 1>([&](auto batch) {
                if constexpr (A_IN_REGISTERS)
                    multiply_half_slab<batch.value>(b, accum, k > tile.k_begin);
                else
                    multiply(a, b, accum, k > tile.k_begin);
                wgmma_wait<1>();
                if (batch.value == 0 && k > tile.k_begin) pipeline.consumer_release(previous);
            });
            previous = state.stage;
            after_k_block(k + TILE_K >= tile.k_end);
        }
        wgmma_wait<0>();
#pragma unroll
        for (int part = 0; part < PARTS; part++) fence_operands(accum[part]);
        pipeline.consumer_release(previous);
    }

    // For a consumer none of whose rows exist. The other then has the tensor cores to itself.
    DEVICE void sit_out(const Tile &tile, OperandPipeline &pipeline) {
#pragma unroll 1
        for (int k = tile.k_begin; k < tile.k_end; k += TILE_K, state.advance()) {
            pipeline.consumer_wait(state);
            __syncwarp();
            pipeline.consumer_release(state.stage);
        }
    }

    // Passes over the stages of another consumer's tile.
    DEVICE void skip(const Tile &tile) {
        const u32 ahead =
            state.stage + Residual::TAKEN + u32(tile.k_end - tile.k_begin + TILE_K - 1) / TILE_K;
        state.stage = ahead % STAGES;
        state.parity ^= ahead / STAGES % 2;
    }

    // One k-block, from the descriptors of its first slab.
    template <class Sums> static DEVICE void multiply(u64 a, u64 b, Sums &accum, bool accumulate) {
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < STEPS * SLABS * SLAB_TAPS; step++) {
            const u64 a_line = step / STEPS * (HALO ? PATCH_EDGE * LINE_BYTES : sizeof(Slab)) / 16;
            const u64 b_line = step / STEPS * (HALO ? TILE_N * LINE_BYTES : sizeof(Slab)) / 16;
#pragma unroll
            for (int part = 0; part < PARTS; part++)
                Product<Sums>::mma_async(accum[part],
                                         a + a_line + part * sizeof(Slab::a[0]) / 16 +
                                             step % STEPS * NEXT_STEP<A_K_MAJOR>,
                                         b + b_line + step % STEPS * NEXT_STEP<B_K_MAJOR>,
                                         step > 0 || accumulate);
        }
        wgmma_commit();
    }

    // The fragments of one half load while the wgmmas of the half before run.
    template <int HALF, class Sums>
    DEVICE void multiply_half_slab(u64 b, Sums &accum, bool accumulate) {
        constexpr int SLAB = HALF / 2, FIRST = HALF % 2 * STEPS / 2, COUNT = STEPS / 2 * PARTS;
        Fragment *const a = fragments[HALF % 2];
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            a[i] = across.load(stages[state.stage][SLAB].a[consumer * PARTS + i % PARTS],
                               FIRST + i / PARTS);
#pragma unroll
        for (int i = 0; i < COUNT; i++) fence_operands(a[i].at);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            Product<Sums>::mma_async(accum[i % PARTS], a[i],
                                     b + SLAB * sizeof(Slab) / 16 +
                                         (FIRST + i / PARTS) * NEXT_STEP<true>,
                                     HALF > 0 || i >= PARTS || accumulate);
        wgmma_commit();
    }
};
