// The main loop for 16-bit A and quantised B. B is wgmma's register operand, so a consumer
// warpgroup computes 64 rows of B by all the tile's rows of A, which is the output transposed. It
// issues a batch of wgmmas, and decodes the next batch's fragments while they run.
//
// Decoded codes are exact, and no scale is rounded into them. Each group's sum is promoted instead:
// multiplied by its scale in f32, and added to the accumulators.
#include "device/wgmma.cu"
#include "matmul/mixed_decoder.cu"
#include "matmul/scale_pipeline.cu"

constexpr int CONSUMERS = TILE_N / WGMMA_M;
constexpr bool PROMOTES = GROUP_K != 0 && !PRESCALED;

typedef QuantizedPipeline<CONSUMERS * WARPGROUP_WARPS, GROUP_K != 0> OperandPipeline;
typedef f32 Accumulators[TILE_M / 2];

struct MixedMainloop {
    static constexpr int STEP_K = MMA_K_BYTES / sizeof(Half);
    static constexpr int BATCH_K = PROMOTES && GROUP_K < SLAB_K ? GROUP_K : SLAB_K;
    static constexpr int BATCHES = TILE_K / BATCH_K, STEPS = BATCH_K / STEP_K;
    static constexpr int REGISTERS = (1 + PROMOTES) * TILE_M / 2 + 2 * STEPS * 4;
    static_assert(BATCHES % 2 == 0, "two sets of fragments take turns");
    static_assert(STEPS > 0, "a wgmma stays within one group");

    const Stage *const stages;
    const StageScales *const scales; // by stage
    const int row;                   // the first of this thread's two, among the tile's rows of B
    OperandPipeline::State state;

    // A group whose wgmmas have been issued, and whose sum is still to be promoted.
    struct Issued {
        int stage, group;
        Vector<f32, 2> scales;
        bool any_offset;
    };

    // A k-block's last group is promoted at the start of the next turn of the loop. The compiler
    // moves no instruction across that edge, so decoding stays before the wait for that group.
    DEVICE void run(const Tile &tile, OperandPipeline &pipeline, Accumulators &accum) {
        Accumulators partial = {};
        Fragment fragments[2][STEPS];
        Issued issued = {};
        pipeline.consumer_wait(state);
        decode_fragments(stages[state.stage], scales[state.stage], row, 0, fragments[0]);
#pragma unroll 1
        for (int k = tile.k_begin; k < tile.k_end; k += TILE_K) {
            const int stage = state.stage, previous = issued.stage;
            state.advance();
            for_each<0, BATCHES>([&](auto batch) {
                constexpr int FIRST = batch.value * BATCH_K, NEXT = FIRST + BATCH_K;
                constexpr int GROUP = PROMOTES ? GROUP_K : TILE_K;
                constexpr bool STARTS = PROMOTES && FIRST % GROUP == 0;
                // Where a group has several batches, its first two are issued back to back.
                constexpr bool PAIRS = PROMOTES && GROUP > BATCH_K;
                if constexpr (STARTS) promote_group(issued, partial, accum);
                if constexpr (PAIRS && STARTS)
                    decode_fragments(stages[stage], scales[stage], row, NEXT, fragments[1]);
                wgmma_fence();
#pragma unroll
                for (int step = 0; step < STEPS; step++)
                    multiply(PROMOTES ? partial : accum, fragments[batch.value % 2][step], stage,
                             FIRST + step * STEP_K, !STARTS || step > 0);
                wgmma_commit();
                if constexpr (PAIRS && STARTS) return;
                if constexpr (!PROMOTES) wgmma_wait<1>();
                if constexpr (batch.value == PAIRS) release(pipeline, previous, k > tile.k_begin);
                if constexpr (NEXT % GROUP == 0) issued = describe(stage, FIRST / GROUP);
                if constexpr (PROMOTES && !STARTS) wgmma_wait<1>(); // to free the other fragments

                // After the tile's last batch it decodes this stage again, and so needs no branch.
                const bool moves_on = NEXT == TILE_K && k + TILE_K < tile.k_end;
                const int source = moves_on ? state.stage : stage;
                if (moves_on) pipeline.consumer_wait(state);
                decode_fragments(stages[source], scales[source], row, NEXT % TILE_K,
                                 fragments[(batch.value + 1) % 2]);
            });
        }
        if constexpr (PROMOTES) {
            promote_group(issued, partial, accum);
        } else {
            wgmma_wait<0>();
            fence_operands(accum);
        }
        release(pipeline, issued.stage, true);
#pragma unroll
        for (f32 &sum : accum) sum *= 1 << DECODED_SHIFT;
    }

    // One wgmma, at `k` of that stage's k-block.
    DEVICE void multiply(Accumulators &sums, const Fragment &b, int stage, int k,
                         bool accumulate) const {
        const int bytes = k / SLAB_K * sizeof(Stage::a[0]) + k % SLAB_K * sizeof(Half);
        Wgmma<TILE_M, Half, Half, true, true>::mma_async(
            sums, b, make_smem_desc(stages[stage].a) + bytes / 16, accumulate);
    }

    static DEVICE void release(OperandPipeline &pipeline, int stage, bool due) {
        __syncwarp(); // every lane has read its codes and scales
        pipeline.consumer_release(stage, due);
    }

    DEVICE Issued describe(int stage, int group) const {
        if (!PROMOTES) return {stage};
        return {stage, group, scales[stage].pair<f32>(StageScales::SCALES, group, row),
                HAS_OFFSETS && uniform(scales[stage].any_offset)};
    }

    static DEVICE void promote(Accumulators &partial, Vector<f32, 2> factors, Accumulators &accum) {
        wgmma_wait<0>();
        fence_operands(partial);
#pragma unroll
        for (int i = 0; i < TILE_M / 2; i++)
            accum[i] = fma(partial[i], factors.at[i / 2 % 2], accum[i]);
        fence_operands(accum);
    }

    // An offset multiplies the sum of A over its group, which is a second product, with ones for B.
    // Whole zero points leave no offset, and then that is skipped.
    DEVICE void promote_group(const Issued &own, Accumulators &partial, Accumulators &accum) const {
        promote(partial, own.scales, accum);
        if (!HAS_OFFSETS || !own.any_offset) return;
        Fragment ones = splat<4>(POWER_PAIR<Half, -DECODED_SHIFT>);
        fence_operands(ones.at);
        wgmma_fence();
#pragma unroll
        for (int within = 0; within < GROUP_K; within += STEP_K)
            multiply(partial, ones, own.stage, own.group * GROUP_K + within, within > 0);
        wgmma_commit();
        promote(partial, scales[own.stage].pair<f32>(StageScales::OFFSETS, own.group, row), accum);
    }
};
