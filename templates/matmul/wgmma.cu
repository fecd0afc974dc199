// Hopper: a persistent, warp-specialised kernel. A block owns tile after tile. One thread of its
// producer warpgroup loads them, and each of its consumer warpgroups multiplies and stores 64 or
// 128 rows. The scheduler, the loader, the main loop and the epilogue each have a file.
//
// With PINGPONG, each of two or three consumers has tiles to itself. They take turns at the main
// loop, so one's epilogue runs while the other multiplies.
#pragma slot constants

#include "matmul/cluster_sum.cu"
#include "matmul/epilogue_store.cu"
#include "matmul/mainloop.cu"
#include "matmul/spare_warps.cu"

constexpr int WARPGROUPS = PINGPONG ? PINGPONG : CONSUMERS;
typedef WarpRoles<WARPGROUPS, Mainloop::REGISTERS> Roles;

struct Shared {
    Stages stages;
    char subtiles[WARPGROUPS * WARPGROUP_WARPS * BUFFERS][SUBTILE_BYTES];
    OperandPipeline pipeline;

    DEVICE auto &cluster_sum() { return *(ClusterSum<CONSUMERS * WARPGROUP_WARPS> *)(this + 1); }
};
static_assert(sizeof(Shared) + (CLUSTER_K > 1) * CLUSTER_SUM_BYTES + DYNAMIC * TILE_RING_BYTES ==
                  SHARED_BYTES,
              "the host gives other shared memory");

template <bool NEEDED> DEVICE void fill(const Parameters &p, Shared &shared, int warp) {
    if constexpr (NEEDED)
        fill_in_turn(
            p, shared.pipeline, warp,
            [&](int stage, int s) { return shared.stages[stage][s].a[0]; },
            [](NoScales &, int, int) {});
}

// Calls finish(residual), where residual(index) gives the warp's subtiles, and releases their
// stages. With IN_REGISTERS, it releases them first.
template <bool IN_REGISTERS, class Finish>
DEVICE void with_residual(Shared &shared, Mainloop &mainloop, const Finish &finish) {
    constexpr int OWN = PARTS * Residual::ACROSS;
    const auto read = [&](int index) {
        return Residual{shared.stages}.read(mainloop.state, mainloop.consumer * OWN + index);
    };
    if constexpr (IN_REGISTERS && RESIDUAL != 0) {
        OutSubtile subtiles[OWN];
        for_each<0, OWN>([&](auto each) { subtiles[each.value] = read(each.value); });
        Residual::release(shared.pipeline, mainloop.state);
        finish([&](int index) {
            OutSubtile chosen;
            for_each<0, OWN>([&](auto each) {
                if (index == each.value) chosen = subtiles[each.value];
            });
            return chosen;
        });
    } else {
        finish(read);
        Residual::release(shared.pipeline, mainloop.state);
    }
}

DEVICE void consume(const Parameters &p, Shared &shared, int warp) {
    const int consumer = warp / WARPGROUP_WARPS;
    const int first_row = consumer * PARTS * WGMMA_M + warp % WARPGROUP_WARPS * SUBTILE_ROWS;
    Scheduler scheduler = {p};
    Mainloop mainloop = {shared.stages, consumer};
    EpilogueStore<PARTS, Roles::SPARE_REGISTERS> epilogue = {p, shared.subtiles + warp * BUFFERS};
    // A tile's first wgmma overwrites them. Left undefined, they would make NVRTC 12.0 to 12.8 run
    // every wgmma alone.
    Accumulators accum = {};
    pdl_sync();
#pragma unroll 1
    for (Tile tile; scheduler.next(tile);) {
        if (ROUTED && uniform(tile.row + consumer * PARTS * WGMMA_M >= rows_of<A>(p, tile))) {
            epilogue.send_held(true);
            mainloop.sit_out(tile, shared.pipeline);
            continue;
        }
        epilogue.begin(tile, tile.row + first_row);
        mainloop.run(tile, shared.pipeline, accum, [&](bool last) { epilogue.send_held(last); });
        Residual::wait(shared.pipeline, mainloop.state);
        with_residual<(CLUSTER_K > 1)>(shared, mainloop, [&](const auto &residual) {
            if constexpr (CLUSTER_K > 1)
                if (!shared.cluster_sum().add(shared.stages, accum, warp,
                                              tile.row + first_row < int(p.m)))
                    return;
            epilogue.store(tile, tile.row + first_row, accum, scheduler.done(), residual);
        });
    }
    if (TMA_OUT) TmaStore<BUFFERS>::drain();
}

// The turns also keep a consumer from waiting for a stage that is more than one lap ahead, so a
// turn lasts until the residual has landed. Its stages hold up the next turn's loads, unless
// registers have room for it.
template <bool HOLDS = false>
DEVICE void consume_in_turns(const Parameters &p, Shared &shared, int warp) {
    const int own = warp / WARPGROUP_WARPS, first_row = warp % WARPGROUP_WARPS * SUBTILE_ROWS;
    Scheduler scheduler = {p};
    Mainloop mainloop = {shared.stages, 0};
    EpilogueStore<PARTS, Roles::SPARE_REGISTERS, HOLDS> epilogue = {p, shared.subtiles +
                                                                           warp * BUFFERS};
    Accumulators accum = {};
    pdl_sync();
    const Turns<WARPGROUPS> turns = {own};
    turns.begin();
    int turn = 0;
#pragma unroll 1
    for (Tile tile; scheduler.next(tile); turn = turn == WARPGROUPS - 1 ? 0 : turn + 1) {
        if (uniform(turn != own)) {
            mainloop.skip(tile);
            continue;
        }
        epilogue.begin(tile, tile.row + first_row);
        turns.wait();
        mainloop.run(tile, shared.pipeline, accum, [&](bool last) {
            if (!last) return;
            OperandPipeline::State next = mainloop.state;
            next.advance();
            Residual::wait(shared.pipeline, next);
            turns.pass();
        });
        with_residual<(PINGPONG == 2 && !COSTLY && PARTS * Residual::ACROSS <= 4)>(
            shared, mainloop, [&](const auto &residual) {
                epilogue.store(tile, tile.row + first_row, accum, true, residual);
            });
    }
    if (turn == own) turns.wait(); // the last turn that was passed
    if (TMA_OUT) TmaStore<BUFFERS>::drain();
}

KERNEL(THREADS, 1) matmul_wgmma(const __grid_constant__ Parameters p) {
    Shared &shared = *(Shared *)held_shared_memory();
    if constexpr (CLUSTER_K > 1) shared.cluster_sum().init();
    Roles::run(
        p, shared.pipeline,
        [&] {
            load_tiles(p, TmaLoader{p, shared.stages}, shared.pipeline);
        },
        [&](int warp) { fill<GATHERS>(p, shared, warp); },
        [&](int warp) {
            if constexpr (PINGPONG != 0)
                consume_in_turns(p, shared, warp);
            else
                consume(p, shared, warp);
        });
}
