// How one warp of a Hopper kernel's producer has TMA load a block of K or V that lies in pages, or
// among keys that may hold anything. A box is a slab of `box_keys` keys, all in one page.
#include "attention/problem.cu"
#include "device/pipeline.cu"
#include "device/tma.cu"

constexpr int KV_SLAB_BYTES = TILE_KV * LINE_BYTES;

// With CLEARS, the keys that no query sees become zeros. A block that has some completes on the
// mbarrier `landed` first, so that the warp can clear them before it shows the stage to consumers.
template <int I, bool CLEARS> struct BoxLoader {
    static constexpr int SLABS = slab_count(I == K ? HEAD : HEAD_V, 2);

    u32 parity = 0;

    static DEVICE int own_line(const Parameters &p) {
        return threadIdx.x % WARP_THREADS * int(p.box_keys);
    }

    // Of the lane's box in the first slab. Outside the cache, TMA gives zeros.
    static DEVICE TmaCoord own_box(const Parameters &p, const Work &work, int key) {
        if (!PAGE_TABLE) return work.kv().tma_coord(key);
        int first = key + own_line(p);
        const int seen = greater(first, work.first);
        if (own_line(p) >= TILE_KV || seen >= lesser(first + int(p.box_keys), work.length))
            return {0, work.kv_head, 0, -1};
        const int page = work.kv().page_of(p, seen);
        return {0, work.kv_head, divmod(first, p.page_size),
                work.kv().check_page(p, page) ? page : -1};
    }

    template <class Pipe>
    DEVICE void fill(const Parameters &p, const Work &work, int key, const TensorMap &map,
                     char (*slabs)[KV_SLAB_BYTES], Pipe &pipeline,
                     const typename Pipe::State &state, u64 *landed) {
        const int lane = threadIdx.x % WARP_THREADS;
        const bool clears = CLEARS && (key < work.first || key + TILE_KV > work.length);
        u64 *const full = &pipeline.full[state.stage], *const barrier = clears ? landed : full;
        TmaCoord box = own_box(p, work, key);
        mbarrier_wait(&pipeline.empty[state.stage], state.parity ^ 1);
        __syncwarp();
        if (lane == 0) mbarrier_arrive_expect_tx(barrier, SLABS * KV_SLAB_BYTES);
        __syncwarp();
        if (own_line(p) < TILE_KV)
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++, box.x += SLAB_COLUMNS) {
                char *const to = slabs[slab] + own_line(p) * LINE_BYTES;
                // Decoding streams the keys, which would push all else out of the L2 cache.
                if constexpr (SHARES)
                    tma_load_once(to, map, box, barrier);
                else
                    tma_load(to, map, box, barrier);
            }
        if (!clears) return;
        __syncwarp();
        mbarrier_wait(landed, parity);
        parity ^= 1;
#pragma unroll 4
        for (int line = lane / 8; line < TILE_KV; line += WARP_THREADS / 8)
#pragma unroll
            for (int slab = 0; slab < SLABS; slab++)
                if (!work.kv().has(key + line))
                    *(Fragment *)(slabs[slab] + line * LINE_BYTES + lane % 8 * VECTOR_BYTES) = {};
        fence_proxy_async();
        __syncwarp();
        if (lane == 0) mbarrier_arrive(full);
    }
};
