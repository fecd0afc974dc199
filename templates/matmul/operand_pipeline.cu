// The pipeline of a Hopper product. The warps that fill a stage write only their own block's
// memory. So in a cluster they wait for that block's consumers alone, on a third mbarrier.
#include "device/pipeline.cu"
#include "matmul/operand_loader.cu"

template <int CONSUMER_WARPS, int WARP_FILLS>
struct ProductPipeline : Pipeline<STAGES, CONSUMER_WARPS, CLUSTER, WARP_FILLS, CLUSTER_K> {
    typedef Pipeline<STAGES, CONSUMER_WARPS, CLUSTER, WARP_FILLS, CLUSTER_K> Base;
    static constexpr bool APART = CLUSTER > 1 && WARP_FILLS;

    u64 freed[STAGES];

    DEVICE void init(int stage) {
        static_assert(sizeof(ProductPipeline) == STAGES * STAGE_BARRIER_BYTES,
                      "as the host counts it");
        Base::init(stage);
        if (APART) mbarrier_init(&freed[stage], CONSUMER_WARPS);
    }

    template <class Fill> DEVICE void warp_fill(const PipelineState<STAGES> &at, const Fill &fill) {
        mbarrier_wait(&(APART ? freed : this->empty)[at.stage], at.parity ^ 1);
        fill();
        this->warp_commit(at.stage);
    }

    DEVICE void consumer_release(int stage, bool due = true) {
        if (APART && due && threadIdx.x % WARP_THREADS == 0) mbarrier_arrive(&freed[stage]);
        Base::consumer_release(stage, due);
    }
};
