// Hopper, for two 8-bit factors whose sums are promoted: fp8, or i8 with scales along k. It is
// wgmma.cu with another main loop. A block owns tile after tile, each consumer warpgroup 64 or 128
// of its rows, and the producer's spare warps load the scales.
#pragma slot constants

#include "matmul/cluster_sum.cu"
#include "matmul/epilogue_store.cu"
#include "matmul/scaled_mainloop.cu"
#include "matmul/spare_warps.cu"

typedef WarpRoles<CONSUMERS, ScaledMainloop::REGISTERS> Roles;

// With HAS_SCALES, each stage's follow it.
struct Shared {
    Stages stages;
    char subtiles[CONSUMERS * WARPGROUP_WARPS * BUFFERS][SUBTILE_BYTES];
    OperandPipeline pipeline;

    DEVICE StageScales *scales() { return (StageScales *)(this + 1); }
    DEVICE auto &cluster_sum() {
        return *(ClusterSum<CONSUMERS * WARPGROUP_WARPS> *)(scales() + HAS_SCALES * STAGES);
    }
};
static_assert(sizeof(Shared) + HAS_SCALES * STAGES * sizeof(StageScales) +
                      (CLUSTER_K > 1) * CLUSTER_SUM_BYTES ==
                  SHARED_BYTES,
              "the host gives other shared memory");

template <bool NEEDED> DEVICE void fill(const Parameters &p, Shared &shared, int warp) {
    if constexpr (NEEDED)
        fill_in_turn<StageScales::Loader<scale_loads(Roles::LENDS)>, SCALE_RUN + !SCALE_RUN>(
            p, shared.pipeline, warp,
            [&](int stage, int s) { return shared.stages[stage][s].a[0]; },
            [&](auto &loader, int k, int stage) { shared.scales()[stage].fill(loader, k); });
}

DEVICE void consume(const Parameters &p, Shared &shared, int warp) {
    const int consumer = warp / WARPGROUP_WARPS;
    const int first_row = consumer * PARTS * WGMMA_M + warp % WARPGROUP_WARPS * SUBTILE_ROWS;
    Scheduler scheduler = {p};
    ScaledMainloop mainloop = {shared.stages, shared.scales(), consumer};
    EpilogueStore<PARTS, Roles::SPARE_REGISTERS - 16> epilogue = {p,
                                                                  shared.subtiles + warp * BUFFERS};
    pdl_sync();
    mainloop.turns.begin();
#pragma unroll 1
    for (Tile tile; scheduler.next(tile);) {
        Accumulators accum = {};
        epilogue.begin(tile, tile.row + first_row);
        mainloop.run(tile, shared.pipeline, accum, [&](bool last) { epilogue.send_held(last); });
        if constexpr (CLUSTER_K > 1)
            if (!shared.cluster_sum().add(shared.stages, accum, warp,
                                          tile.row + first_row < int(p.m)))
                continue;
        epilogue.store(tile, tile.row + first_row, accum, scheduler.done());
    }
    if (consumer == 0) mainloop.turns.wait(); // for the last turn that was passed
    if (TMA_OUT) TmaStore<BUFFERS>::drain();
}

KERNEL(THREADS, 1) matmul_scaled_wgmma(const __grid_constant__ Parameters p) {
    Shared &shared = *(Shared *)held_shared_memory();
    if constexpr (CLUSTER_K > 1) shared.cluster_sum().init();
    Roles::run(
        p, shared.pipeline,
        [&] {
            load_tiles(p, TmaLoader{p, shared.stages}, shared.pipeline);
        },
        [&](int warp) { fill<HAS_SCALES || GATHERS>(p, shared, warp); },
        [&](int warp) { consume(p, shared, warp); });
}
