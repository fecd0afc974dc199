// The Hopper kernel's loader: one thread has TMA fill the stages with k-blocks of A and B.
#include "device/pipeline.cu"
#include "device/wgmma.cu"
#include "matmul/halo_loader.cu"
#include "matmul/im2col_loader.cu"
#include "matmul/operand_loader.cu"
#include "matmul/residual.cu"

static_assert(sizeof(Stored<A>) == sizeof(Stored<B>), "wgmma takes factors of one width");

constexpr int CONSUMERS = PINGPONG ? 1 : wgmma_consumers(TILE_M); // that share a tile

// A stage is one k-block, in slabs that are each one line deep. With HALO, a slab has that line
// of several taps.
constexpr int SLAB_TAPS = HALO ? HALO : 1;
constexpr int SLAB_K = SLAB_TAPS * LINE_BYTES / sizeof(Stored<A>), SLABS = TILE_K / SLAB_K;
static_assert(TILE_K % SLAB_K == 0, "a k-block is whole lines");

struct Slab {
    char a[TILE_M / WGMMA_M][halo_patch_bytes(SLAB_TAPS)], b[SLAB_TAPS * TILE_N * LINE_BYTES];
};
typedef Slab Stages[STAGES][SLABS];
typedef ResidualBoxes<Stages> Residual;

struct TmaLoader {
    const Parameters &p;
    Stages &stages;
    PipelineState<STAGES> state;
    bool started = false;

    template <class Factor> DEVICE void prefetch(const Factor &factor, const Tile &tile) {
        if constexpr (Factor::EXACT && IM2COL == 0)
            if (!started) factor.prefetch(p, tile, STAGES * SLABS);
        started = true;
    }

    template <class First>
    DEVICE void load_slab(First &a, OperandLoader<B> &b, Slab &slab, int k, u64 *full) {
        if constexpr (HALO != 0) {
            a.load(slab, b, full);
        } else {
            b.follow(a);
            b.load(slab.b, full);
            a.load(slab.a[0], full);
            a.advance(p, k + SLAB_K);
            b.advance(p, k + SLAB_K);
        }
    }

    // It returns once it has asked for the last k-block, so loads run ahead into the next tile.
    template <class OperandPipeline> DEVICE void load(const Tile &tile, OperandPipeline &pipeline) {
        typedef Either<HALO != 0, HaloLoader<HALO>, Im2colLoader<IM2COL>> WindowLoader;
        Either<IM2COL != 0, WindowLoader, OperandLoader<A>> a(p, tile);
        OperandLoader<B> b(p, tile);
        prefetch(b, tile);
        Residual::prefetch_map(p);
        pdl_sync();
#pragma unroll 1
        for (int k = tile.k_begin; k < tile.k_end; k += TILE_K, state.advance()) {
            u64 *const full =
                pipeline.producer_acquire(state, SLABS * (a.bytes + SLAB_TAPS * b.bytes));
#pragma unroll
            for (int s = 0; s < SLABS; s++)
                load_slab(a, b, stages[state.stage][s], k + s * SLAB_K, full);
            Residual::prefetch(p, tile, k);
        }
        Residual{stages}.load(p, tile, pipeline, state);
    }
};
