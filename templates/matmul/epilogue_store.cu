// The Hopper kernel's epilogue: how a warp's accumulators reach the output. Each subtile goes
// through a buffer in shared memory, from which TMA or the warp itself writes it out.
#include "device/wgmma.cu"
#include "matmul/epilogue.cu"
#include "matmul/outer_scales.cu"
#include "matmul/subtile_copy.cu"
#include "matmul/tma_coords.cu"

// The registers in which a thread has the epilogue's inputs for two neighbouring outputs.
template <int I = BIAS> DEVICE constexpr int pair_input_registers() {
    if constexpr (I == INPUTS) {
        return 0;
    } else {
        constexpr int SIZE = sizeof(Stored<I>);
        constexpr int OWN = Tensor<I>::access == ACCESS_NONE || (EARLY_BIAS && I == BIAS) ? 0
                            : Tensor<I>::access == ACCESS_ROW ? (SIZE + 1) / 2
                                                              : (SIZE + 3) / 4 * 2;
        return OWN + pair_input_registers<I + 1>();
    }
}

// Takes a warp's rows of one tile after another: PARTS strips of 16 rows, 64 rows apart. The tensor
// cores idle while it does, so the last HELD subtiles wait in registers, and leave one at a time
// while the next tile is multiplied.
//
// Where a tile's outputs are no multiple of a subtile's columns, a strip's last subtile overlaps
// the one before and writes the same values again: 160 halves go as columns 0, 64 and 96 on.
template <int PARTS, int SPARE_REGISTERS, bool HOLDS = CLUSTER_K == 1> struct EpilogueStore {
    static constexpr int OUT_N = TILE_N / SUMS_AN_OUTPUT;
    static constexpr int PER_STRIP = (OUT_N + OutSubtile::COLUMNS - 1) / OutSubtile::COLUMNS;
    static constexpr int SUBTILES = PARTS * PER_STRIP;
    static constexpr int WORKING_REGISTERS = (TMA_OUT       ? 32
                                              : VECTORS_OUT ? 48
                                                            : 64) +
                                             OuterScales<PARTS>::REGISTERS + (GATED ? 32 : 0) +
                                             (RESIDUAL ? 16 : 0);
    static constexpr int SUBTILE_REGISTERS =
        OutSubtile::PAIRS * ((sizeof(OutSubtile::Pair) + 3) / 4);
    static constexpr int ROOM = (SPARE_REGISTERS - WORKING_REGISTERS) / SUBTILE_REGISTERS;
    // The pairs whose inputs are loaded together.
    static constexpr int AT_ONCE =
        (OutSubtile::PAIRS < 16 ? OutSubtile::PAIRS : 16) / SUMS_AN_OUTPUT;
    // The pairs that a strip's last subtile has from the one before.
    static constexpr int OVERLAP = (PER_STRIP * OutSubtile::COLUMNS - OUT_N) / 4;

    struct Sums {
        Vector<f32, 2> at[OutSubtile::PAIRS][SUMS_AN_OUTPUT];
    };

    // Unrolled, a costly epilogue outgrows the instruction cache. A loop needs room for one
    // subtile's sums beside the accumulators.
    static constexpr bool ROLLED = COSTLY && SUBTILES > 1 && !OVERLAP &&
                                   SPARE_REGISTERS >= WORKING_REGISTERS + int(sizeof(Sums)) / 4;
    static constexpr int HELD = SPLIT || ROLLED || !HOLDS || ROOM < 0 ? 0
                                : ROOM < SUBTILES                     ? ROOM
                                                                      : SUBTILES;
    // The registers that are left take the inputs of the first subtiles before the main loop.
    static constexpr int INPUT_REGISTERS = OutSubtile::PAIRS * pair_input_registers();
    static constexpr int INPUT_ROOM =
        SPLIT || ROLLED || GATED || PINGPONG || STRIDED > TENSORS || !INPUT_REGISTERS
            ? 0
            : (SPARE_REGISTERS - WORKING_REGISTERS - HELD * SUBTILE_REGISTERS) / INPUT_REGISTERS;
    static constexpr int EARLY = INPUT_ROOM < 0 ? 0 : INPUT_ROOM < SUBTILES ? INPUT_ROOM : SUBTILES;
    static constexpr bool IN_LINES =
        TRANSPOSED && transposes_in_lines(sizeof(Stored<OUT>), CLUSTER_K);
    static_assert(!TRANSPOSED || TMA_OUT, "only TMA stores the transpose");
    static_assert(OUT_N >= OutSubtile::COLUMNS, "a tile holds at least one subtile");

    const Parameters &p;
    char (*buffers)[SUBTILE_BYTES];
    OutSubtile held[HELD + !HELD];
    OuterScales<PARTS> scales;
    Inputs<2, EARLY_BIAS> early[EARLY + !EARLY][OutSubtile::PAIRS];
    i64 batch; // with VECTORS_OUT, each lane adds the offset of one of the warp's rows
    int phase, row, group_end, column, next = SUBTILES, turn = 0;

    // A branch on it must be known to be uniform, or the main loop would lose its uniform
    // registers.
    static DEVICE int own_warp() { return uniform(threadIdx.x / WARP_THREADS) % WARPGROUP_WARPS; }

    static DEVICE int first_column(int index) {
        const int first = index % PER_STRIP * OutSubtile::COLUMNS;
        return first + OutSubtile::COLUMNS > OUT_N ? OUT_N - OutSubtile::COLUMNS : first;
    }

    // The first of the tile's eight columns in which a subtile's pair i has its j-th pair of sums.
    static DEVICE int first_sum(int index, int i, int j) {
        return first_column(index) * SUMS_AN_OUTPUT + (i / 2 * SUMS_AN_OUTPUT + j) * 8;
    }

    // Of the thread's upper or lower row in a subtile.
    DEVICE Offsets own_row(const Tile &tile, const Offsets &offsets, int first_row, int index,
                           int half) const {
        const int own =
            first_row + index / PER_STRIP * WGMMA_M + half * 8 + threadIdx.x % WARP_THREADS / 4;
        return row_offsets(p, tile, offsets, is_clipped(p, tile.batch, own) ? 0 : own);
    }

    static DEVICE int own_column(const Tile &tile, int index, int i, int j) {
        return tile.column + first_sum(index, i, j) + int(threadIdx.x % 4 * 2);
    }

    // Before a tile's main loop.
    DEVICE void begin(const Tile &tile, int first_row) {
        scales.load(p, tile, first_row);
        if constexpr (EARLY < SUBTILES) prefetch(tile, first_row);
#pragma unroll
        for (int index = 0; index < EARLY; index++) {
            const Offsets offsets = batch_offsets(p, tile.batch);
            const Offsets rows[] = {own_row(tile, offsets, first_row, index, 0),
                                    own_row(tile, offsets, first_row, index, 1)};
#pragma unroll
            for (int i = 0; i < OutSubtile::PAIRS; i++)
                early[index][i].take(p, rows[i % 2], own_column(tile, index, i, 0));
        }
    }

    // Inputs that have a value for every output, as a residual has, start towards the L2 cache, so
    // that no subtile waits for memory.
    DEVICE void prefetch(const Tile &tile, int first_row) {
        const int lane = threadIdx.x % WARP_THREADS;
        for_each<BIAS + LINEAR, INPUTS>([&](auto tensor) {
            constexpr int I = tensor.value, LINE = LINE_BYTES / sizeof(Stored<I>);
            if constexpr (Tensor<I>::access == ACCESS_ROW && !SPLIT && !ROUTED && !CLIPPED &&
                          !is_nested<I>) {
                if (p.matrices[I].rows.stride == 0) return;
                const Stored<I> *const matrix =
                    data<I>(p.arguments) + batch_offset<I>(p, tile.batch);
#pragma unroll
                for (int part = 0; part < PARTS; part++) {
                    const int top = first_row + part * WGMMA_M + lane / 2;
#pragma unroll
                    for (int first = 0; first < OUT_N; first += 2 * LINE) {
                        const int within = first + lane % 2 * LINE,
                                  left = (tile.column >> GATED) + within;
                        if (top < int(p.m) && within < OUT_N && left < out_columns(p))
                            prefetch_l2(matrix + row_offset<I>(p, stored_row<A>(p, top)) + left);
                    }
                }
            } else if constexpr (TRANSPOSED && Tensor<I>::access == ACCESS_GATHER) {
                if (is_nested<I> || p.matrices[I].rows.stride != 1) return;
#pragma unroll 1
                for (int within = lane; within < TILE_N; within += WARP_THREADS)
#pragma unroll
                    for (int part = 0; part < PARTS; part++) {
                        const int top = first_row + part * WGMMA_M, own = tile.column + within;
                        if (top < int(p.m) && own < int(p.n))
                            prefetch_l2(data<I>(p.arguments) + batch_offset<I>(p, tile.batch) +
                                        top + column_offset<I>(p, own));
                    }
            }
        });
    }

    // In a gated product, each pair of sums gives one output. So of every eight columns, a thread
    // has t and t + 4, and not 2t and 2t + 1.
    static DEVICE void write(const OutSubtile &subtile, char *buffer) {
        constexpr int APART = BUFFERS * SUBTILE_BYTES; // from one warp's buffers to the next one's
        if constexpr (IN_LINES) return subtile.write_lines_to(buffer - own_warp() * APART, APART);
        if constexpr (TRANSPOSED) return subtile.write_transposed_to(buffer);
        if constexpr (!GATED) return subtile.write_to(buffer);
        const int lane = threadIdx.x % WARP_THREADS;
#pragma unroll
        for (int i = 0; i < OutSubtile::PAIRS; i++)
#pragma unroll
            for (int j = 0; j < 2; j++)
                *OutSubtile::element(buffer, lane / 4 + i % 2 * 8, i / 2 * 8 + lane % 4 + 4 * j) =
                    bit_cast<Vector<Stored<OUT>, 2>>(subtile.pairs[i]).at[j];
    }

    // fill(buffer) writes the subtile with this index there.
    template <class Fill> DEVICE void send(int index, const Fill &fill) {
        const MatrixLayout &out = p.matrices[OUT];
        const int top = row + index / PER_STRIP * WGMMA_M, left = column + first_column(index);
        const int end = ROUTED ? group_end : int(p.m);
        const int before = IN_LINES ? own_warp() * SUBTILE_ROWS : 0;
        if (top - before >= end || left >= out_columns(p)) return;
        char *const buffer = buffers[turn];
        turn = (turn + 1) % BUFFERS;
        if constexpr (IN_LINES) {
            TmaStore<BUFFERS>::acquire();
            warpgroup_sync();
            fill(buffer);
            fence_proxy_async();
            warpgroup_sync();
            if (elect_one())
                tma_store(p.out_map, TmaCoord{top - before, left + before, int(batch), 0}, buffer);
            return;
        }
        if constexpr (TMA_OUT) {
            TmaStore<BUFFERS>::acquire();
            fill(buffer);
            const Coordinate down = coordinate<OUT>(p, out.rows, top, int(p.m));
            const Coordinate across = coordinate<OUT>(p, out.columns, left, out_columns(p));
            const int z = int(batch) + down.z + across.z;
            const TmaCoord at = TRANSPOSED ? TmaCoord{down.inner, across.inner, z, 0}
                                           : TmaCoord{across.inner, down.inner, z, 0};
            TmaStore<BUFFERS>::commit(p.out_map, at, buffer);
            return;
        }
        __syncwarp();
        fill(buffer);
        __syncwarp();
        const Written rows = {
            top, end,
            CLIPPED ? __ballot_sync(~0u, is_clipped(p, phase, top + threadIdx.x % SUBTILE_ROWS))
                    : 0};
        if constexpr (VECTORS_OUT) {
            copy_vectors_out(p, batch, index / PER_STRIP * SUBTILE_ROWS, rows, left, buffer);
        } else if (sizeof(Stored<OUT>) > 1 && !is_nested<OUT> && !is_permuted<A> &&
                   out.columns.stride == 1 && column + OUT_N <= out_columns(p)) {
            constexpr int SERIES = BUFFERS == 2 ? OUT_N / OutSubtile::COLUMNS : 0;
            const int place = index % PER_STRIP;
            shift_out(p, batch, rows, left, buffer, buffers[turn], place == 0 || place >= SERIES,
                      place + 1 >= SERIES);
        } else if ((WINDOWED || IM2COL) &&
                   (out.columns.stride != 1 || out_columns(p) < SUBTILE_ROWS)) {
            copy_columns_out(p, batch, rows, left, buffer);
        } else {
            copy_out(p, batch, rows, left, buffer);
        }
    }

    // The first of the subtiles that wait, or all of them.
    DEVICE void send_held(bool every) {
#pragma unroll 1
        for (bool more = HELD > 0; more && next < SUBTILES; more = every, next++)
            send(next, [&](char *buffer) {
                for_each<0, HELD>([&](auto h) {
                    if (next == SUBTILES - HELD + h.value) write(held[h.value], buffer);
                });
            });
    }

    // With their outer scales and any early bias.
    DEVICE Sums sums_of(const Accum (&accum)[PARTS][TILE_N / 2], int index) const {
        const int part = index / PER_STRIP;
        Sums sums;
#pragma unroll
        for (int i = 0; i < OutSubtile::PAIRS; i += 2)
#pragma unroll
            for (int j = 0; j < SUMS_AN_OUTPUT; j++) {
                const int first = first_sum(index, i, j);
                const ColumnTerms of_columns = scales.of_columns(p, first);
#pragma unroll
                for (int half = 0; half < 2; half++)
                    sums.at[i + half][j] = scales.apply(p, accum[part] + first / 2 + 2 * half,
                                                        2 * part + half, of_columns);
            }
        return sums;
    }

    template <int I = RESIDUAL>
    DEVICE OutSubtile finish(const Tile &tile, const Offsets &offsets, int index, const Sums &sums,
                             const OutSubtile &residual) const {
        const Offsets rows[] = {own_row(tile, offsets, row, index, 0),
                                own_row(tile, offsets, row, index, 1)};
        OutSubtile subtile;
#pragma unroll
        for (int from = 0; from < OutSubtile::PAIRS; from += AT_ONCE) {
            Inputs<2, EARLY_BIAS> inputs[AT_ONCE][SUMS_AN_OUTPUT];
#pragma unroll
            for (int i = from; i < from + AT_ONCE; i++)
#pragma unroll
                for (int j = 0; j < SUMS_AN_OUTPUT; j++)
                    if (EARLY > 0 && index < EARLY)
                        inputs[i - from][j] = early[index][i];
                    else
                        inputs[i - from][j].take(p, rows[i % 2], own_column(tile, index, i, j));
#pragma unroll
            for (int i = from; i < from + AT_ONCE; i++) {
                if constexpr (I != 0)
                    get<I>(inputs[i - from][0].values) =
                        bit_cast<Vector<Stored<I>, 2>>(residual.pairs[i]);
                Vector<Vector<Stored<OUT>, Inputs<2>::OUTPUTS>, SUMS_AN_OUTPUT> pair;
#pragma unroll
                for (int j = 0; j < SUMS_AN_OUTPUT; j++)
                    pair.at[j] = inputs[i - from][j].finish(p, sums.at[i][j].at);
                subtile.pairs[i] = bit_cast<OutSubtile::Pair>(pair);
            }
        }
        return subtile;
    }

    template <class Residual>
    DEVICE void store_outputs(const Tile &tile, int first_row,
                              const Accum (&accum)[PARTS][TILE_N / 2], bool last,
                              const Residual &residual) {
        const Offsets offsets = batch_offsets(p, tile.batch);
        batch = offsets.of[OUT], row = first_row, column = tile.column >> GATED;
        phase = tile.batch, group_end = rows_of<A>(p, tile);
        if constexpr (VECTORS_OUT) {
            const int lane = threadIdx.x % (PARTS * SUBTILE_ROWS);
            const int own = row + lane / SUBTILE_ROWS * WGMMA_M + lane % SUBTILE_ROWS;
            batch = row_offsets(p, tile, offsets, own).of[OUT];
        }
        OutSubtile before;
#pragma unroll(ROLLED ? 1 : SUBTILES)
        for (int index = 0; index < SUBTILES; index++) {
            Sums sums;
            for_each<0, SUBTILES>([&](auto each) {
                if (index == each.value) sums = sums_of(accum, each.value);
            });
            OutSubtile subtile = finish(tile, offsets, index, sums, residual(index));
            // An input may be the output's memory, so no column is worked out twice.
#pragma unroll
            for (int i = 0; i < OVERLAP; i++)
                if (index % PER_STRIP == PER_STRIP - 1)
                    subtile.pairs[i] = before.pairs[OutSubtile::PAIRS - OVERLAP + i];
            before = subtile;
            if (index < SUBTILES - HELD || last)
                send(index, [&](char *buffer) { write(subtile, buffer); });
            if (HELD > 0 && index >= SUBTILES - HELD) held[index - (SUBTILES - HELD)] = subtile;
        }
        next = SUBTILES - HELD;
    }

    // Straight from the registers.
    DEVICE void store_partials(const Tile &tile, int first_row,
                               const Accum (&accum)[PARTS][TILE_N / 2]) {
        const int lane = threadIdx.x % WARP_THREADS;
#pragma unroll
        for (int part = 0; part < PARTS; part++)
#pragma unroll
            for (int half = 0; half < 2; half++)
                deliver<2, TILE_N / 8, 8, true>(
                    p, tile, Offsets{}, first_row + part * WGMMA_M + lane / 4 + 8 * half,
                    tile.column + lane % 4 * 2,
                    [&](int i) { return accum[part] + 4 * i + 2 * half; });
    }

    struct NoResidual {
        DEVICE OutSubtile operator()(int) const { return {}; }
    };

    // No subtile may be waiting. After the block's `last` tile, none will be. residual(index) gives
    // that subtile of the input RESIDUAL.
    template <class Residual = NoResidual>
    DEVICE void store(const Tile &tile, int first_row, const Accum (&accum)[PARTS][TILE_N / 2],
                      bool last, const Residual &residual = {}) {
        if constexpr (SPLIT)
            store_partials(tile, first_row, accum);
        else
            store_outputs(tile, first_row, accum, last, residual);
    }
};
