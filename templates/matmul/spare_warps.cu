// What TMA cannot load, the three spare warps of a Hopper kernel's producer bring to its stages:
// rows of A that lie anywhere, a convolution's windows, and scales. The warps take turns.
#include "device/mma.cu"
#include "device/pipeline.cu"
#include "matmul/warp_roles.cu"
#include "matmul/window.cu"

// A warp copies a tile's rows of A by cp.async. Eight neighbouring lanes copy a line, a chunk each.
// They each know where every eighth of their rows starts, and take turns to show that to the rest.
struct RowGather {
    static constexpr int APART = WARP_THREADS / 8,
                         ROUNDS = (TILE_M + WARP_THREADS - 1) / WARP_THREADS;
    static constexpr int CHUNK = VECTOR_BYTES / sizeof(Stored<A>),
                         SLAB_K = LINE_BYTES / sizeof(Stored<A>);

    int starts[ROUNDS]; // in vectors
    int rows;

    DEVICE RowGather(const Parameters &p, const Tile &tile) : rows(rows_of<A>(p, tile) - tile.row) {
        if constexpr (!GATHERS) return;
        const int lane = threadIdx.x % WARP_THREADS;
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const int own = round * WARP_THREADS + lane % 8 * APART + lane / 8;
            starts[round] =
                int(row_offset<A>(p, stored_row<A>(p, own < rows ? tile.row + own : 0)) / CHUNK);
        }
    }

    // Starts the copies of the k-block at `k`. slab(s) is where its slab s goes.
    template <class Slab> DEVICE void copy(const Parameters &p, int k, const Slab &slab) const {
        const int chunk = threadIdx.x % 8, line = threadIdx.x % WARP_THREADS / 8;
        const Stored<A> *const own = data<A>(p.arguments) + k + chunk * CHUNK;
#pragma unroll
        for (int pass = 0; pass < TILE_M / APART; pass++) {
            if (pass % 4 == 0 && pass * APART >= rows) break;
            const Stored<A> *const from =
                own + i64(__shfl_sync(~0u, starts[pass / 8], pass % 8, 8)) * CHUNK;
#pragma unroll
            for (int s = 0; s < TILE_K / SLAB_K; s++)
                cp_async(slab(s) + pass / 2 * 8 * LINE_BYTES +
                             swizzled(pass % 2 * APART + line, chunk),
                         from + s * SLAB_K, k + chunk * CHUNK + s * SLAB_K < int(p.k));
        }
        cp_async_commit();
    }
};

// The same for a convolution's A, where padding becomes zeros.
template <int I> struct WindowGather {
    typedef RowGather Rows;

    const Stored<I> *x;
    int starts[Rows::ROUNDS]; // in vectors
    u32 places[Rows::ROUNDS];

    DEVICE WindowGather(const Parameters &p, const Tile &tile)
        : x(data<I>(p.arguments) + batch_offset<I>(p, tile.batch)) {
        const int lane = threadIdx.x % WARP_THREADS;
#pragma unroll
        for (int round = 0; round < Rows::ROUNDS; round++) {
            const WindowPoint row = window_row<I>(
                p, tile, tile.row + round * WARP_THREADS + lane % 8 * Rows::APART + lane / 8);
            starts[round] = int(row.offset / Rows::CHUNK), places[round] = row.place;
        }
    }

    template <class Slab> DEVICE void copy(const Parameters &p, int k, const Slab &slab) const {
        const int chunk = threadIdx.x % 8, line = threadIdx.x % WARP_THREADS / 8;
#pragma unroll 1
        for (int s = 0; s < TILE_K / Rows::SLAB_K; s++) {
            const int own_k = k + s * Rows::SLAB_K + chunk * Rows::CHUNK;
            const WindowPoint tap = window_tap<I>(p, own_k);
#pragma unroll
            for (int round = 0; round < Rows::ROUNDS; round++)
#pragma unroll 2
                for (int pass = 0; pass < 8; pass++) {
                    const int start = __shfl_sync(~0u, starts[round], pass, 8);
                    const u32 place = __shfl_sync(~0u, places[round], pass, 8) + tap.place;
                    cp_async(slab(s) + (round * 4 + pass / 2) * 8 * LINE_BYTES +
                                 swizzled(pass % 2 * Rows::APART + line, chunk),
                             x + tap.offset + i64(start) * Rows::CHUNK,
                             own_k < int(p.k) && is_inside<I>(p, place));
                }
        }
        cp_async_commit();
    }
};

struct NoScales {
    DEVICE NoScales(const Parameters &, const Tile &) {}
    DEVICE void prefetch(int) const {}
    DEVICE void fetch(int) {}
    template <class Put> DEVICE void finish(int, const Put &) {}
};

// For this warp's k-blocks of the block's tiles, it gathers A into each slab(stage, s), and calls
// put_scales(loader, k, stage) with a ScaleLoader. That one's loads start before the stage is
// empty: later, they would queue behind the stage's own. A turn ends with the tile, or at a
// multiple of RUN k-blocks.
template <class ScaleLoader = NoScales, int RUN = 1, class OperandPipeline, class Slab,
          class PutScales>
DEVICE void fill_in_turn(const Parameters &p, OperandPipeline &pipeline, int warp, const Slab &slab,
                         const PutScales &put_scales) {
    // A warp that skipped STAGES k-blocks or more could take a stage's last lap for this one.
    constexpr int MOST = (STAGES - 1) / RUN + 1;
    constexpr int SPARE_WARPS = MOST < WARPGROUP_WARPS - 1 ? MOST : WARPGROUP_WARPS - 1;
    if (warp >= SPARE_WARPS) return;
    Scheduler scheduler = {p};
    PipelineState<STAGES> state;
    int ahead = warp; // turns until its own
    // As with the codes: see OperandLoader::prefetch.
    if (Tile tile; !DYNAMIC && !ROUTED && p.m <= TILE_M && Scheduler(scheduler).next(tile))
        if (const int k = tile.k_begin + warp * RUN * TILE_K; k < tile.k_end)
            ScaleLoader(p, tile).prefetch(k);
    pdl_sync();
#pragma unroll 1
    for (Tile tile; scheduler.next(tile);) {
        const Either<WINDOWED, WindowGather<A>, RowGather> gather(p, tile);
        ScaleLoader scales(p, tile);
#pragma unroll 1
        for (int k = tile.k_begin; k < tile.k_end; k += TILE_K, state.advance()) {
            const int within = u32(k) / TILE_K % RUN;
            if (ahead == 0) {
                if (within == 0 || k == tile.k_begin) scales.fetch(k);
                pipeline.warp_fill(state, [&] {
                    if constexpr (GATHERS)
                        gather.copy(p, k, [&](int s) { return slab(state.stage, s); });
                    put_scales(scales, k, state.stage);
                    if constexpr (GATHERS) cp_async_wait<0>(), fence_proxy_async();
                });
            }
            if (within == RUN - 1 || k + TILE_K >= tile.k_end)
                ahead = (ahead == 0 ? SPARE_WARPS : ahead) - 1;
        }
    }
}
