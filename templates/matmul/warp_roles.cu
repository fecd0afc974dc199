// How a block of a Hopper kernel starts, and gives each warp its role and its registers. The first
// CONSUMERS warpgroups multiply. In the last one, a thread of the first warp issues the TMA loads,
// and the other three warps may load what TMA cannot.
#include "device/wgmma.cu"
#include "matmul/dynamic_scheduler.cu"
#include "matmul/operand_loader.cu"

typedef Either<DYNAMIC, DynamicScheduler, PersistentScheduler<CLUSTER_M, CLUSTER_N, CLUSTER_K>>
    Scheduler;

// What the producer's one thread does.
template <class Loader, class OperandPipeline>
DEVICE void load_tiles(const Parameters &p, Loader loader, OperandPipeline &pipeline) {
    Scheduler scheduler = {p};
#pragma unroll 1
    for (Tile tile; scheduler.draw(tile);) loader.load(tile, pipeline);
    pipeline.producer_tail(loader.state);
}

// A consumer's thread keeps sums and operands in so many registers throughout its main loop.
template <int CONSUMERS, int KEPT_REGISTERS> struct WarpRoles {
    static_assert(THREADS == block_threads(CONSUMERS),
                  "one warpgroup produces, and the rest consume");

    // The producer's registers go to the consumers, where those would run short. A lone consumer
    // could have 255, and plans for as many as each of two.
    static constexpr bool LENDS = CONSUMERS == 3 || (CONSUMERS == 2 && KEPT_REGISTERS > 64);
    static constexpr int PRODUCER_REGISTERS = CONSUMERS == 3 ? 32 : 40;
    static constexpr int REGISTERS =
        CONSUMERS == 2 && !LENDS ? launch_registers(CONSUMERS)
                                 : consumer_registers(CONSUMERS == 3 ? 3 : 2, PRODUCER_REGISTERS);
    static constexpr int SPARE_REGISTERS = REGISTERS - KEPT_REGISTERS;

    // `fill` and `consume` get the warp's number among those of its role.
    template <class OperandPipeline, class Produce, class Fill, class Consume>
    static DEVICE void run(const Parameters &p, OperandPipeline &pipeline, const Produce &produce,
                           const Fill &fill, const Consume &consume) {
        constexpr int CONSUMER_WARPS = CONSUMERS * WARPGROUP_WARPS;
        const int warp = uniform(threadIdx.x / WARP_THREADS);
        if (threadIdx.x < STAGES) pipeline.init(threadIdx.x);
        if (DYNAMIC) DynamicScheduler::init();
        if (threadIdx.x == WARP_THREADS) {
            if (!GATHERS) prefetch_tensor_map(p.maps[A]);
            prefetch_tensor_map(p.maps[B]);
            if (TMA_OUT) prefetch_tensor_map(p.out_map);
        }
        cluster_sync<CLUSTER * CLUSTER_K>();

        if (warp >= CONSUMER_WARPS) {
            if constexpr (LENDS) setmaxnreg_dec<PRODUCER_REGISTERS>();
            if (warp > CONSUMER_WARPS) fill(warp - CONSUMER_WARPS - 1);
            if (warp == CONSUMER_WARPS && elect_one()) produce();
        } else {
            if constexpr (LENDS) setmaxnreg_inc<REGISTERS>();
            consume(warp);
        }
    }
};
