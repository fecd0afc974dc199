// A persistent kernel's scheduler for routed products, whose tiles take unequal times. Dealt in a
// fixed order, the tiles that share a part of B would drift apart, and each read it from memory.
// Here a block takes the next tile when it is ready for one, so neighbours start together.
//
// The producer draws each index from a counter, and shows it to the block's other warps in a ring
// at the end of shared memory. The pipeline keeps it less than a lap ahead of them.
#include "device/atomic.cu"
#include "device/cluster.cu"
#include "device/mma.cu"
#include "matmul/scheduler.cu"

struct DynamicScheduler {
    struct Ring {
        u64 shown[TILE_RING];
        int indices[TILE_RING];
    };
    static_assert(sizeof(Ring) == TILE_RING_BYTES, "as the host counts it");
    static_assert(STAGES + WARPGROUP_WARPS <= TILE_RING, "no index is overwritten too early");

    const Parameters &p;
    const Index count = tile_count(p);
    int drawn = -1; // the number of the next tile among those drawn; the first is the block's own

    static DEVICE Ring &ring() { return *(Ring *)(shared_memory() + SHARED_BYTES - sizeof(Ring)); }

    // Before the block's first barrier.
    static DEVICE void init() {
        if (threadIdx.x < TILE_RING) mbarrier_init(&ring().shown[threadIdx.x], 1);
    }

    DEVICE int peek() const {
        if (drawn < 0) return blockIdx.x;
        mbarrier_wait(&ring().shown[drawn % TILE_RING], drawn / TILE_RING % 2);
        return ring().indices[drawn % TILE_RING];
    }

    DEVICE bool done() const { return uniform(peek() >= count); }

    DEVICE bool next(Tile &tile) {
        if (done()) return false;
        tile = tile_at(p, peek());
        drawn++;
        return true;
    }

    // The producer's one thread calls this in place of `next`.
    DEVICE bool draw(Tile &tile) {
        int index = blockIdx.x;
        if (drawn >= 0) {
            index = gridDim.x + atomic_add((u32 *)&p.routes->drawn, 1u);
            ring().indices[drawn % TILE_RING] = index;
            mbarrier_arrive(&ring().shown[drawn % TILE_RING]);
        }
        drawn++;
        if (index < count) tile = tile_at(p, index);
        return index < count;
    }
};
