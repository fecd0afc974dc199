// A row group owns one row, and works out its reductions in turn, then the outputs. With HELD a
// thread's only chunk stays in registers; otherwise each reduction reads its inputs again.
#pragma slot constants

#include "rowwise/reductions.cu"

// What a chunk of all the inputs takes. A row's own values are held as reals.
template <int I = 0> constexpr __device__ int chunk_registers() {
    if constexpr (I == INPUTS) {
        return 0;
    } else {
        constexpr int bytes = REDUCED_INPUTS >> I & 1 ? WIDTH * sizeof(real)
                              : Tensor<I>::access == ACCESS_GATHER
                                  ? WIDTH * (sizeof(Stored<I>) + 3 & ~3)
                                  : WIDTH * sizeof(Stored<I>);
        return (UNROLL + RAGGED) * ((bytes + 3) / 4) + chunk_registers<I + 1>();
    }
}

// Inputs that no reduction needs would each make a thread wait, if it read them where it writes. So
// where the registers allow it reads them all at once: with a short chunk even before the
// reductions. One reduction and one output in f32 need few registers besides.
constexpr bool SIMPLE = REDUCTIONS == 1 && TENSORS == INPUTS + 1 && sizeof(real) == 4 && !RAGGED;
constexpr int OTHER_REGISTERS = SIMPLE ? 16 : 28;
constexpr bool ROOMY = HELD && WIDTH > 1 &&
                       chunk_registers() <= SM_REGISTERS / THREADS - OTHER_REGISTERS;
constexpr u32 FIRST_INPUTS = ROOMY && UNROLL <= 4 ? ~0u : EARLY_INPUTS;
constexpr u32 CHUNK_INPUTS = ROOMY ? ~0u : FIRST_INPUTS;

template <int N>
DEVICE void evaluate_row(Values<N> &values, int lane, const Argument *arguments,
                         const real *totals) {
#pragma slot row_outputs
}

template <int N> DEVICE void put_row_outputs(const Row &row, const real *totals) {
    Values<N> values;
    take_inputs<ROW_SOURCES>(row, 0, values);
    evaluate_row(values, 0, row.arguments, totals);
    for_each<INPUTS, TENSORS>([&](auto output) {
        constexpr int I = output.value;
        if constexpr (PER_ROW >> I & 1) store(row.own<I>(), convert_all<Stored<I>>(get<I>(values)));
    });
}

template <int N>
DEVICE void put_lanes(const Row &row, Index column, Values<N> &values, const real *totals) {
    take_inputs<~CHUNK_INPUTS>(row, column, values);
#pragma unroll
    for (int lane = 0; lane < N; lane++) evaluate(values, lane, row.arguments, totals);
    for_each<INPUTS, TENSORS>([&](auto output) {
        constexpr int I = output.value;
        if constexpr (!(PER_ROW >> I & 1))
            row.put<I>(column, convert_all<Stored<I>>(get<I>(values)));
    });
}

KERNEL(THREADS, 1) rowwise_rows(const __grid_constant__ Parameters p) {
    Row row(p);
    row.prefetch_first_chunk<REDUCED_INPUTS>();
    // A thread may wait for each vector of a weight in turn, so the first blocks ask for it early.
    constexpr int FIRST_BLOCKS = CLUSTERED ? PORTABLE_CLUSTER : 1;
    if (UNROLL > 1 && blockIdx.x < FIRST_BLOCKS) row.prefetch_first_chunk<~u32(REDUCED_INPUTS)>();
    pdl_sync();

    Chunk<AllValues> chunk;
    real totals[REDUCTIONS + 1];
    if constexpr (HELD) take_chunk<FIRST_INPUTS>(row, row.first_chunk(), chunk);
    for_each<0, REDUCTIONS>([&](auto r) { totals[r.value] = reduce<r.value>(row, chunk, totals); });
    if constexpr (CLUSTERED && REDUCTIONS == 0) cluster_wait();
    if (row.spare) return;
    if constexpr ((PER_ROW & OUTPUTS) != 0) {
        if (row.leads()) put_row_outputs<1>(row, totals);
        if ((PER_ROW & OUTPUTS) == OUTPUTS) return;
    }

    const auto put_chunk = [&](Index first) {
        take_chunk<HELD ? CHUNK_INPUTS & ~FIRST_INPUTS : CHUNK_INPUTS>(row, first, chunk);
        row.for_vectors(first, chunk, [&](auto &values, Position at) {
            if (at.inside) put_lanes(row, at.column, values, totals);
        });
    };
    if constexpr (HELD)
        put_chunk(row.first_chunk());
    else
        row.for_chunks(put_chunk);
}
