// The main loop for two 8-bit factors whose sums are promoted. A consumer warpgroup multiplies 64
// rows by WGMMA_N columns over one group of k, waits, and adds that partial sum, times the group's
// inner scales, to its f32 accumulators. Another consumer has the tensor cores meanwhile: they take
// turns, or their wgmmas would interleave, end together, and leave the tensor cores idle.
#include "matmul/quantized_wgmma_params.h"
#include "matmul/scale_loader.cu"
#include "matmul/scale_pipeline.cu"
#include "matmul/tma_loader.cu"

constexpr int PARTS = TILE_M / WGMMA_M / CONSUMERS;
constexpr bool SCALES_ROWS = Quantized<A>::SCALE != 0, SCALES_COLUMNS = Quantized<B>::SCALE != 0;
constexpr bool HAS_SCALES = SCALES_ROWS || SCALES_COLUMNS;
static_assert(GROUP_K % MMA_K_BYTES == 0 && GROUP_K <= PROMOTION_K,
              "a group is 1 to 4 wgmmas deep");
static_assert(SCALE_COLUMNS == 1 || SCALE_COLUMNS % 8 == 0,
              "a quad's columns share a scale, or none do");

typedef QuantizedPipeline<CONSUMERS * WARPGROUP_WARPS, HAS_SCALES> OperandPipeline;
typedef f32 Accumulators[PARTS][TILE_N / 2];

// The inner scales of one k-block.
struct alignas(8) StageScales {
    static constexpr int ROWS = SCALES_ROWS ? TILE_M : 0;
    static constexpr int WORDS = scaled_group_words(ROWS, TILE_N, SCALE_COLUMNS);

    f32 groups[GROUPS][WORDS + !WORDS];

    template <int LOADS> struct Loader {
        Either<SCALES_ROWS, GroupScaleLoader<A, 1, LOADS>, NoScales> rows;
        Either<SCALES_COLUMNS, GroupScaleLoader<B, SCALE_COLUMNS, LOADS>, NoScales> columns;

        DEVICE Loader(const Parameters &p, const Tile &tile) : rows(p, tile), columns(p, tile) {}
        DEVICE void prefetch(int k) const { rows.prefetch(k), columns.prefetch(k); }
        DEVICE void fetch(int k) { rows.fetch(k), columns.fetch(k); }
    };

    template <int LOADS> DEVICE void fill(Loader<LOADS> &from, int k) {
        from.rows.finish(
            k, [&](int group, int row, GroupScales own) { groups[group][row] = own.scale; });
        from.columns.finish(k, [&](int group, int index, GroupScales own) {
            groups[group][ROWS + index] = own.scale;
        });
    }
};

// The scales that a thread's partial sums take: rows `row` and `row` + 8, by the
// WGMMA_N columns from FIRST on. It reads them while the wgmmas run, unless every column has its
// own.
template <int FIRST> struct PartialScales {
    static constexpr int SHARING = SCALE_COLUMNS > 1 ? SCALE_COLUMNS : TILE_N;
    static constexpr int COUNT = (FIRST + WGMMA_N - 1) / SHARING - FIRST / SHARING + 1;

    const f32 *columns;
    f32 of_rows[2], of_columns[COUNT];

    DEVICE void read(const f32 *group, int row) {
        columns = group + StageScales::ROWS;
#pragma unroll
        for (int half = 0; half < 2; half++)
            of_rows[half] = SCALES_ROWS ? group[row + 8 * half] : 1;
#pragma unroll
        for (int i = 0; i < COUNT; i++)
            of_columns[i] = SCALE_COLUMNS > 1 ? columns[FIRST / SHARING + i] : 1;
    }

    // Once the wgmmas have ended. It calls done() as soon as it has read the last of their stage.
    template <class Partial, class Sums, class Done>
    DEVICE void promote(Partial &partial, Sums &accum, const Done &done) const {
        wgmma_wait<0>();
        if constexpr (SCALE_COLUMNS != 1) done();
        fence_operands(partial);
#pragma unroll
        for (int i = 0; i < WGMMA_N / 2; i += 4) {
            const int column = FIRST + 2 * i;
            Vector<f32, 2> own = {{1, 1}};
            if constexpr (SCALE_COLUMNS == 1)
                own = *(const Vector<f32, 2> *)(columns + column + threadIdx.x % 4 * 2);
#pragma unroll
            for (int j = 0; j < 4; j++) {
                const f32 scale =
                    (SCALES_ROWS ? of_rows[j / 2] : 1) *
                    (SCALE_COLUMNS > 1 ? of_columns[column / SHARING - FIRST / SHARING]
                                       : own.at[j % 2]);
                f32 &sum = accum[FIRST / 2 + i + j];
                sum = fma(f32(partial[i + j]), scale, sum);
            }
        }
        fence_operands(accum);
        if constexpr (SCALE_COLUMNS == 1) done();
    }
};

struct ScaledMainloop {
    static constexpr int REGISTERS = PARTS * TILE_N / 2 + WGMMA_N / 2;
    typedef Either<same<Stored<A>, i8>, i32, f32> Partial[WGMMA_N / 2];

    const Stages &stages;
    const StageScales *const scales; // by stage
    const int consumer;              // which warpgroup this is
    const Turns<CONSUMERS> turns = {consumer};
    OperandPipeline::State state;

    // A k-block's last wgmmas run on while the loop turns, and so does after_k_block(last).
    template <class Hook>
    DEVICE void run(const Tile &tile, OperandPipeline &pipeline, Accumulators &accum,
                    const Hook &after_k_block) {
        constexpr int PIECES = TILE_N / WGMMA_N, PRODUCTS = GROUPS * PARTS * PIECES;
        const int row = consumer * PARTS * WGMMA_M +
                        threadIdx.x / WARP_THREADS % WARPGROUP_WARPS * SUBTILE_ROWS +
                        threadIdx.x % WARP_THREADS / 4;
        // Before the first k-block, there is nothing but zeros to promote.
        Partial partial = {};
        PartialScales<TILE_N - WGMMA_N> last = {scales[state.stage].groups[0] + StageScales::ROWS};
        int previous = 0;
#pragma unroll 1
        for (int k = tile.k_begin; k < tile.k_end; k += TILE_K, state.advance()) {
            const Slab &first = stages[state.stage][0];
            const u64 a = make_smem_desc(first.a[consumer * PARTS]), b = make_smem_desc(first.b);
            // Even the first promotion, of zeros, reads scales of its columns' own from the stage.
            if constexpr (SCALE_COLUMNS == 1) pipeline.consumer_wait(state);
            last.promote(partial, accum[PARTS - 1],
                         [&] { release(pipeline, previous, k > tile.k_begin); });
            if constexpr (SCALE_COLUMNS != 1) pipeline.consumer_wait(state);
            for_each<0, PRODUCTS>([&](auto i) {
                constexpr int FIRST = i.value % PIECES * WGMMA_N, PART = i.value / PIECES % PARTS;
                constexpr int GROUP = i.value / PIECES / PARTS;
                turns.wait();
                multiply(a + PART * BOX_BYTES / 16, b + FIRST * LINE_BYTES / 16, GROUP, partial);
                turns.pass();
                PartialScales<FIRST> own;
                own.read(scales[state.stage].groups[GROUP], row + PART * WGMMA_M);
                if constexpr (i.value + 1 < PRODUCTS)
                    own.promote(partial, accum[PART], [] {});
                else
                    last = own;
            });
            previous = state.stage;
            after_k_block(k + TILE_K >= tile.k_end);
        }
        last.promote(partial, accum[PARTS - 1], [&] { release(pipeline, previous, true); });
    }

    static DEVICE void release(OperandPipeline &pipeline, int stage, bool due) {
        __syncwarp(); // every lane has read its scales
        pipeline.consumer_release(stage, due);
    }

    // One group, from the descriptors of the k-block's first slab.
    static DEVICE void multiply(u64 a, u64 b, int group, Partial &partial) {
        wgmma_fence();
#pragma unroll
        for (int within = 0; within < GROUP_K; within += MMA_K_BYTES) {
            const int k = group * GROUP_K + within;
            const u64 deeper = (k / SLAB_K * sizeof(Slab) + k % SLAB_K) / 16;
            Wgmma<WGMMA_N, Stored<A>, Stored<B>, true, true>::mma_async(partial, a + deeper,
                                                                        b + deeper, within > 0);
        }
        wgmma_commit();
    }
};
