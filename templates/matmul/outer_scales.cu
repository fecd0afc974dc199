// The outer scales of a warp's strips of a tile, and with EARLY_BIAS its bias. The epilogue could
// load them like any other input, but the tensor cores would idle meanwhile. So these loads start
// before the main loop, and the warp's lanes share those of the columns.
#include "device/hopper_params.h"
#include "matmul/epilogue.cu"

// What a thread's two columns have.
struct ColumnTerms {
    Vector<f32, 2> scales, biases;
};

// The warp has PARTS strips of 16 rows, 64 rows apart.
template <int PARTS> struct OuterScales {
    static constexpr int ROWS = 2 * PARTS, COLUMNS = (TILE_N + WARP_THREADS - 1) / WARP_THREADS;
    static constexpr int REGISTERS = (ROW_SCALES ? ROWS : 0) + (COLUMN_SCALES ? COLUMNS : 0);

    // By tensor, as they are stored: converting one would wait for its load. Lane l has the columns
    // l, l + 32 and so on.
    u32 rows[INPUTS][ROWS], columns[INPUTS][COLUMNS];

    // Rows and columns outside the output read its first.
    DEVICE void load(const Parameters &p, const Tile &tile, int first_row) {
        const int lane = threadIdx.x % WARP_THREADS;
        for_each<BIAS, INPUTS>([&](auto tensor) {
            constexpr int I = tensor.value;
            constexpr bool IS_BIAS = EARLY_BIAS && I == BIAS;
            constexpr bool BY_ROW = ROW_SCALES >> I & 1 || (IS_BIAS && TRANSPOSED);
            constexpr bool BY_COLUMN = COLUMN_SCALES >> I & 1 || (IS_BIAS && !TRANSPOSED);
            if constexpr (BY_ROW || BY_COLUMN) {
                if (!is_given<I>(p)) return;
                typedef Either<sizeof(Stored<I>) == 4, u32, Bits<sizeof(Stored<I>)>> Word;
                const Word *const from =
                    (const Word *)data<I>(p.arguments) + batch_offset<I>(p, tile.batch);
#pragma unroll
                for (int i = 0; i < BY_ROW * ROWS; i++) {
                    const int row = first_row + i / 2 * WGMMA_M + i % 2 * 8 + lane / 4;
                    rows[I][i] = load_one(
                        from +
                        row_offset<I>(p, stored_row<A>(p, row < rows_of<A>(p, tile) ? row : 0)));
                }
#pragma unroll
                for (int i = 0; i < BY_COLUMN * COLUMNS; i++) {
                    const int column = tile.column + i * WARP_THREADS + lane;
                    columns[I][i] =
                        load_one(from + column_offset<I>(
                                            p, stored_row<B>(p, column < int(p.n) ? column : 0)));
                }
            }
        });
    }

    template <int I> static DEVICE Stored<I> stored(u32 word) {
        return bit_cast<Vector<Stored<I>, 4 / sizeof(Stored<I>)>>(word).at[0];
    }

    template <int TENSORS, int COUNT>
    static DEVICE f32 product(const u32 (&words)[INPUTS][COUNT], int index) {
        f32 all = 1;
        for_each<BIAS, INPUTS>([&](auto tensor) {
            if constexpr (TENSORS >> tensor.value & 1)
                all *= scale_value(stored<tensor.value>(words[tensor.value][index]));
        });
        return all;
    }

    template <int COUNT, int I = BIAS>
    static DEVICE f32 bias(const Parameters &p, const u32 (&words)[INPUTS][COUNT], int index) {
        if constexpr (EARLY_BIAS && I == BIAS)
            if (is_given<I>(p)) return convert<f32>(stored<I>(words[I][index]));
        return -0.0f;
    }

    // Those of the thread's two columns among the eight from `first` on. The whole warp calls it.
    DEVICE ColumnTerms of_columns(const Parameters &p, int first) const {
        const auto pair = [&](f32 own) -> Vector<f32, 2> {
            const int source = first % WARP_THREADS + threadIdx.x % 4 * 2;
            return {{__shfl_sync(~0u, own, source), __shfl_sync(~0u, own, source + 1)}};
        };
        ColumnTerms terms = {{{1, 1}}, {{-0.0f, -0.0f}}};
        if (COLUMN_SCALES)
            terms.scales = pair(product<COLUMN_SCALES>(columns, first / WARP_THREADS));
        if constexpr (!TRANSPOSED && EARLY_BIAS)
            terms.biases = pair(bias(p, columns, first / WARP_THREADS));
        return terms;
    }

    // Two neighbouring sums of the thread's row `index`. The scales meet each other first, since a
    // huge one may make up for a tiny one.
    DEVICE Vector<f32, 2> apply(const Parameters &p, const Accum *sums, int index,
                                ColumnTerms terms) const {
        if (TRANSPOSED) terms.biases.at[0] = terms.biases.at[1] = bias(p, rows, index);
        const f32 of_row = product<ROW_SCALES>(rows, index);
        return {{f32(sums[0]) * (of_row * terms.scales.at[0]) + terms.biases.at[0],
                 f32(sums[1]) * (of_row * terms.scales.at[1]) + terms.biases.at[1]}};
    }
};
