// The Hopper kernel's main loop: a consumer warpgroup multiplies its rows of a tile, a k-block at a
// time, with one k-block's wgmmas in flight while the next one's are issued.
#include "matmul/operand_pipeline.cu"
#include "matmul/tma_loader.cu"

// A warpgroup's rows are PARTS times the 64 of one wgmma.
constexpr int PARTS = TILE_M / WGMMA_M / CONSUMERS;
typedef ProductPipeline<CONSUMERS * WARPGROUP_WARPS, GATHERS> OperandPipeline;
typedef Accum Accumulators[PARTS][TILE_N / 2];

struct Mainloop {
    const Stages &stages;
    const int consumer; // which warpgroup this is
    OperandPipeline::State state;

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
            multiply(a, b, accum, k > tile.k_begin);
            wgmma_wait<1>();
            if (k > tile.k_begin) pipeline.consumer_release(previous);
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
        const u32 ahead = state.stage + u32(tile.k_end - tile.k_begin + TILE_K - 1) / TILE_K;
        state.stage = ahead % STAGES;
        state.parity ^= ahead / STAGES % 2;
    }

    // One k-block, from the descriptors of its first slab.
    static DEVICE void multiply(u64 a, u64 b, Accumulators &accum, bool accumulate) {
        constexpr int STEPS = LINE_BYTES / MMA_K_BYTES; // in a slab
        wgmma_fence();
#pragma unroll
        for (int step = 0; step < STEPS * SLABS * SLAB_TAPS; step++) {
            const u64 a_line = step / STEPS * (HALO ? PATCH_EDGE * LINE_BYTES : sizeof(Slab)) / 16;
            const u64 b_line = step / STEPS * (HALO ? TILE_N * LINE_BYTES : sizeof(Slab)) / 16;
#pragma unroll
            for (int part = 0; part < PARTS; part++)
                Wgmma<TILE_N, Stored<A>, Stored<B>, A_K_MAJOR, B_K_MAJOR>::mma_async(
                    accum[part],
                    a + a_line + part * sizeof(Slab::a[0]) / 16 +
                        step % STEPS * NEXT_STEP<A_K_MAJOR>,
                    b + b_line + step % STEPS * NEXT_STEP<B_K_MAJOR>, step > 0 || accumulate);
        }
        wgmma_commit();
    }
};
