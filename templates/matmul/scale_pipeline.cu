// The pipeline of a product whose stages hold scales, which lanes write and read for themselves.
// Every such lane arrives at an mbarrier of its own block, so racecheck can follow the order. TMA's
// producer still waits for one lane of each consumer warp, and in a cluster for other blocks' too.
#include "device/pipeline.cu"
#include "matmul/operand_loader.cu"
#include "matmul/quantized_wgmma_params.h"

template <int CONSUMER_WARPS>
struct ScalePipeline : Pipeline<STAGES, CONSUMER_WARPS, CLUSTER, WARP_THREADS, CLUSTER_K> {
    typedef Pipeline<STAGES, CONSUMER_WARPS, CLUSTER, WARP_THREADS, CLUSTER_K> Base;

    u64 read[STAGES];

    DEVICE void init(int stage) {
        static_assert(sizeof(read) == STAGES * SCALE_BARRIER_BYTES, "as the host counts it");
        Base::init(stage);
        mbarrier_init(&read[stage], CONSUMER_WARPS * WARP_THREADS);
    }

    template <class Fill> DEVICE void warp_fill(const PipelineState<STAGES> &at, const Fill &fill) {
        mbarrier_wait(&read[at.stage], at.parity ^ 1);
        fill();
        mbarrier_arrive(&this->full[at.stage]);
    }

    DEVICE void consumer_release(int stage, bool due) {
        if (due) mbarrier_arrive(&read[stage]);
        Base::consumer_release(stage, due);
    }
};

template <int CONSUMER_WARPS, bool SCALES>
using QuantizedPipeline = Either<SCALES, ScalePipeline<CONSUMER_WARPS>,
                                 Pipeline<STAGES, CONSUMER_WARPS, CLUSTER, GATHERS, CLUSTER_K>>;
