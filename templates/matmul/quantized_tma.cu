// For quantized_mma.cu with TMA_CODES: one thread has TMA load B, in place of a CodeLoader. It
// never waits for memory, so the first k-block's products start as soon as that one has landed.
#include "device/tma.cu"
#include "matmul/quantized_stages.cu"

// One for each stage, which completes when B's codes have landed there.
DEVICE u64 *code_barrier(int stage) {
    return (u64 *)(shared_memory() + SHARED_BYTES - CODE_BARRIER_BYTES) + u32(stage) / STAGE_BYTES;
}

// What lies past the last row or the end of k becomes zeros.
template <class P> struct TmaCodeLoader {
    static constexpr int SLABS = ROW_BYTES<B> / LINE_BYTES;

    const P &p;
    char *const first; // slab of the first stage
    TmaCoord at;

    static DEVICE bool is_issuer() {
        return uniform(threadIdx.x / WARP_THREADS) == 0 && elect_one();
    }

    static DEVICE TmaCoord corner(const P &p, const Tile &tile) {
        const int k = CodeLoader<B>::bytes_in(tile.k_begin),
                  z = int(batch_offset<B>(p, tile.batch));
        return GATED ? TmaCoord{k, 0, int(tile.column / 2), z}
                     : TmaCoord{k, int(tile.column), z, 0};
    }

    DEVICE TmaCodeLoader(const P &p, const Tile &tile, char *stages)
        : p(p), first(stages + FIRST_BYTE<B>), at(corner(p, tile)) {
        static_assert(SLABS > 0 && STAGES * sizeof(u64) <= CODE_BARRIER_BYTES,
                      "as the host checks");
        if (threadIdx.x < STAGES) mbarrier_init(code_barrier(threadIdx.x * STAGE_BYTES), 1);
        __syncwarp();
    }

    DEVICE void copy(int stage) {
        if (is_issuer()) {
            mbarrier_arrive_expect_tx(code_barrier(stage), TILE_N * ROW_BYTES<B>);
#pragma unroll
            for (int s = 0; s < SLABS; s++)
                tma_load(first + stage + s * LINE_PITCH<B>, p.code_map,
                         TmaCoord{at.x + s * LINE_BYTES, at.y, at.z, at.w}, code_barrier(stage));
        }
        at.x += ROW_BYTES<B>;
    }

    static DEVICE void prefetch(const P &p, const Tile &tile, int depth) {
        const int left = tile.k_end - tile.k_begin;
        if (!is_issuer()) return;
        TmaCoord at = corner(p, tile);
        const int end = at.x + CodeLoader<B>::bytes_in(left < depth ? left : depth);
#pragma unroll 1
        for (; at.x < end; at.x += LINE_BYTES) tma_prefetch(p.code_map, at);
    }
};
