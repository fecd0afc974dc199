// Hopper, for f16 or bf16 A and quantised B: a persistent, warp-specialised kernel, like wgmma.cu.
// A block owns tile after tile. Each consumer warpgroup owns 64 of its columns, which are rows of
// B, and a thread two of them. The producer's spare warps load the scales.
#pragma slot constants

#include "matmul/cluster_sum.cu"
#include "matmul/mixed_epilogue.cu"
#include "matmul/mixed_mainloop.cu"
#include "matmul/spare_warps.cu"

typedef WarpRoles<CONSUMERS, MixedMainloop::REGISTERS> Roles;

// With a GROUP_K, each stage's scales follow it.
struct Shared {
    Stage stages[STAGES];
    OperandPipeline pipeline;

    DEVICE StageScales *scales() { return (StageScales *)(this + 1); }
    DEVICE auto &cluster_sum() {
        return *(ClusterSum<CONSUMERS * WARPGROUP_WARPS> *)(scales() + (GROUP_K ? STAGES : 0));
    }
};
static_assert(sizeof(Shared) + (GROUP_K ? STAGES * sizeof(StageScales) : 0) +
                      (CLUSTER_K > 1) * CLUSTER_SUM_BYTES ==
                  SHARED_BYTES,
              "the host gives other shared memory");

template <bool NEEDED> DEVICE void fill(const Parameters &p, Shared &shared, int warp) {
    typedef GroupScaleLoader<B, 1, scale_loads(Roles::LENDS)> Loader;
    if constexpr (NEEDED)
        fill_in_turn<Either<GROUP_K != 0, Loader, NoScales>, SCALE_RUN + !SCALE_RUN>(
            p, shared.pipeline, warp, [&](int stage, int s) { return shared.stages[stage].a[s]; },
            [&](auto &loader, int k, int stage) {
                if constexpr (GROUP_K != 0) shared.scales()[stage].fill(loader, k);
            });
}

DEVICE void consume(const Parameters &p, Shared &shared, int warp) {
    const int row = warp * SUBTILE_ROWS + threadIdx.x % WARP_THREADS / 4 * 2;
    Scheduler scheduler = {p};
    MixedMainloop mainloop = {shared.stages, shared.scales(), row};
    pdl_sync();
#pragma unroll 1
    for (Tile tile; scheduler.next(tile);) {
        Accumulators accum[1] = {};
        mainloop.run(tile, shared.pipeline, accum[0]);
        if constexpr (CLUSTER_K > 1)
            if (!shared.cluster_sum().add(shared.stages, accum, warp,
                                          tile.column + warp * SUBTILE_ROWS < int(p.n)))
                continue;
        store_transposed(p, tile, tile.column + row, accum[0]);
    }
}

KERNEL(THREADS, 1) matmul_mixed_wgmma(const __grid_constant__ Parameters p) {
    Shared &shared = *(Shared *)held_shared_memory();
    if constexpr (CLUSTER_K > 1) shared.cluster_sum().init();
    Roles::run(
        p, shared.pipeline,
        [&] {
            load_tiles(p, MixedLoader{p, shared.stages}, shared.pipeline);
        },
        [&](int warp) { fill<GROUP_K != 0 || GATHERS>(p, shared, warp); },
        [&](int warp) { consume(p, shared, warp); });
}
