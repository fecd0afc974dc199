// Split-K within a cluster. Its blocks have each multiplied a split of one tile, and add up their
// accumulators through distributed shared memory. Warp w's rows are finished by that warp of block
// w % CLUSTER_K, to which the others send theirs. The pipeline's stages, idle by then, hold those.
#include "device/cluster.cu"
#include "device/wgmma.cu"
#include "matmul/operand_loader.cu"

template <int WARPS> struct ClusterSum {
    u64 idle, arrived[WARPS];

    // Before the block's first cluster_sync.
    DEVICE void init() {
        static_assert(sizeof(ClusterSum) <= CLUSTER_SUM_BYTES, "as the host counts it");
        if (threadIdx.x < WARPS) mbarrier_init(&arrived[threadIdx.x], 1);
        if (threadIdx.x == WARPS) mbarrier_init(&idle, WARPS * CLUSTER_K);
    }

    // Every consumer warp calls it, once. True for one that then has the whole sums of its rows.
    template <class Stages, class Accumulators>
    DEVICE bool add(Stages &stages, Accumulators &accum, int warp, bool has_rows) {
        typedef Vector<Accum, 4> Quad;
        constexpr int QUADS = sizeof(accum) / sizeof(Quad), ALONG = sizeof(accum[0]) / sizeof(Quad);
        typedef Quad Slot[QUADS][WARP_THREADS];
        static_assert(cluster_sum_slots(WARPS, CLUSTER_K) * sizeof(Slot) <= sizeof(Stages),
                      "the stages hold what a block receives");
        const int lane = threadIdx.x % WARP_THREADS;
        const int rank = blockIdx.x / CLUSTER % CLUSTER_K, owner = warp % CLUSTER_K;
        const auto block = [](int split) { return split * CLUSTER + blockIdx.x % CLUSTER; };
        Slot *const slots = (Slot *)stages + warp / CLUSTER_K * (CLUSTER_K - 1);
        const auto sum = [&](int quad, int i) -> Accum & {
            return accum[quad / ALONG][quad % ALONG * 4 + i];
        };

        if (lane < CLUSTER_K) mbarrier_arrive_cluster(&idle, block(lane));
        mbarrier_wait(&idle, 0);
        if (!has_rows) return false;
        if (rank != owner) {
#pragma unroll
            for (int quad = 0; quad < QUADS; quad++) {
                Quad sent = {{sum(quad, 0), sum(quad, 1), sum(quad, 2), sum(quad, 3)}};
                fence_operands(sent.at); // or the main loop would keep them as integers
                st_async_v4(sent, &slots[rank - (rank > owner)][quad][lane], &arrived[warp],
                            block(owner));
            }
            return false;
        }
        if (lane == 0) mbarrier_arrive_expect_tx(&arrived[warp], (CLUSTER_K - 1) * sizeof(Slot));
        mbarrier_wait_cluster(&arrived[warp], 0);
#pragma unroll 1
        for (int other = 0; other < CLUSTER_K - 1; other++)
#pragma unroll
            for (int quad = 0; quad < QUADS; quad++) {
                const Bits<16> bits = *(Bits<16> *)&slots[other][quad][lane];
                const Quad received = bit_cast<Quad>(bits);
#pragma unroll
                for (int i = 0; i < 4; i++) sum(quad, i) += received.at[i];
            }
        return true;
    }
};
