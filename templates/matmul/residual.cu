// An epilogue input with an element for each output, as a residual has, follows its tile's last
// k-block through the pipeline. TMA brings it in boxes of 64 by 64, each a warpgroup's subtiles.
#include "device/pipeline.cu"
#include "matmul/operand_loader.cu"
#include "matmul/subtile_copy.cu"

template <class Stages, int I = RESIDUAL> struct ResidualBoxes {
    static constexpr int BYTES = WGMMA_M * LINE_BYTES, ACROSS = (TILE_N + WGMMA_M - 1) / WGMMA_M;
    static constexpr int COUNT = I ? TILE_M / WGMMA_M * ACROSS : 0;
    static constexpr int STAGE_BYTES = sizeof(Stages) / STAGES, A_STAGE = STAGE_BYTES / BYTES;
    static constexpr int TAKEN = (COUNT + A_STAGE - 1) / A_STAGE; // stages
    static_assert(TAKEN + (PINGPONG != 0) <= STAGES,
                  "ping-pong waits for them in its last k-block");

    Stages &stages;

    // The first box lies in stage `first`.
    DEVICE char *place(int first, int box) const {
        const int stage = first + box / A_STAGE;
        return (char *)stages[stage < STAGES ? stage : stage - STAGES] + box % A_STAGE * BYTES;
    }

    // ---- The producer ----

    // The last box of a row overlaps the one before, as its subtiles do.
    static DEVICE TmaCoord corner(const Parameters &p, const Tile &tile, int box) {
        const int within = box % ACROSS == ACROSS - 1 ? TILE_N - WGMMA_M : box % ACROSS * WGMMA_M;
        const int top = tile.row + box / ACROSS * WGMMA_M, left = tile.column + within;
        return {TRANSPOSED ? top : left, TRANSPOSED ? left : top,
                int(batch_offset<I>(p, tile.batch)), 0};
    }

    template <class P> static DEVICE void prefetch_map(const P &p) {
        if constexpr (COUNT > 0) prefetch_tensor_map(p.residual_map);
    }

    // With the k-block at `k`. The boxes start towards the L2 cache one at a time, so that they
    // delay no k-block, and not before the last ones, so that they stay there.
    template <class P> static DEVICE void prefetch(const P &p, const Tile &tile, int k) {
        if constexpr (COUNT > 0) {
            constexpr int APART = 2; // k-blocks
            const u32 later = u32(tile.k_end - 1 - k) / TILE_K;
            if (later % APART == 0 && later / APART < COUNT)
                tma_prefetch(p.residual_map, corner(p, tile, later / APART));
        }
    }

    template <class P, class Pipeline>
    DEVICE void load(const P &p, const Tile &tile, Pipeline &pipeline,
                     PipelineState<STAGES> &state) const {
        if constexpr (COUNT > 0) {
#pragma unroll 1
            for (int box = 0; box < COUNT; box += A_STAGE, state.advance()) {
                const int own = COUNT - box < A_STAGE ? COUNT - box : A_STAGE;
                u64 *const full = pipeline.producer_acquire(state, own * BYTES);
#pragma unroll 1
                for (int i = 0; i < own; i++)
                    tma_load((char *)stages[state.stage] + i * BYTES, p.residual_map,
                             corner(p, tile, box + i), full);
            }
        }
    }

    // ---- The consumers. `state` is at the stage after the last k-block. ----

    template <class Pipeline>
    static DEVICE void wait(Pipeline &pipeline, PipelineState<STAGES> state) {
#pragma unroll
        for (int i = 0; i < TAKEN; i++, state.advance()) pipeline.consumer_wait(state);
    }

    // The warp's own part of a box.
    DEVICE OutSubtile read(const PipelineState<STAGES> &state, int box) const {
        OutSubtile subtile = {};
        if constexpr (COUNT > 0) subtile.template read_from<TRANSPOSED>(place(state.stage, box));
        return subtile;
    }

    template <class Pipeline>
    static DEVICE void release(Pipeline &pipeline, PipelineState<STAGES> &state) {
        if (COUNT > 0) fence_proxy_async(), __syncwarp();
#pragma unroll
        for (int i = 0; i < TAKEN; i++, state.advance()) pipeline.consumer_release(state.stage);
    }
};
