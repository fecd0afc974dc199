// Scans short rows that lie end to end, and are no whole vectors. A block moves a run of rows
// through shared memory as if it were one, in aligned vectors. There a thread scans each row.
#pragma slot constants

#include "reduce/scan_terms.cu"

constexpr int HELD = THREADS * UNROLL * WIDTH;
static_assert(HELD * sizeof(Partial) == SHARED_BYTES, "the host gives other shared memory");

// `at` counts from the block's first element, and N elements from there on are aligned.
struct Run {
    const Parameters &p;
    const i64 first;

    template <int N> static DEVICE Vector<Partial, N> &staged(int at) {
        return *(Vector<Partial, N> *)((Partial *)shared_memory() + at);
    }

    template <int N> DEVICE void take(int at, Values<N> &values) const {
        for_each<0, INPUTS>([&](auto input) {
            get<input.value>(values) = load<N>(data<input.value>(p.arguments) + first + at);
        });
    }

    template <int N> DEVICE void stage(int at, Values<N> &values) const {
        Vector<Partial, N> terms;
#pragma unroll
        for (int i = 0; i < N; i++)
            terms.at[i] = as_partial<Partial>(mapped(values, i, p.arguments));
        staged<N>(at) = terms;
    }

    template <int N> DEVICE void write(int at) const {
        const Vector<Partial, N> totals = staged<N>(at);
        Vector<Stored<OUT>, N> results;
#pragma unroll
        for (int i = 0; i < N; i++) results.at[i] = as_output(totals.at[i]);
        store(data<OUT>(p.arguments) + first + at, results);
    }
};

DEVICE void scan_row(Partial *row, int length) {
    Partial total = Partial::identity();
#pragma unroll 4
    for (int i = 0; i < length; i++) {
        Partial &own = row[REVERSE ? length - 1 - i : i];
        const Partial before = total;
        total = merge(total, own);
        own = EXCLUSIVE ? before : total;
    }
}

KERNEL(THREADS) reduce_short_scan(const __grid_constant__ Parameters p) {
    const Run run = {p, blockIdx.x * p.block_elements};
    const int length = int(p.length),
              count = int(minimum(p.block_elements, p.elements - run.first));
    // Only the last block has elements after its vectors.
    const int whole = count / WIDTH * WIDTH, tail = whole + threadIdx.x;
    const auto vector = [](int u) { return int(u * THREADS + threadIdx.x) * WIDTH; };
    pdl_sync();

    if (whole > 0) {
        Values<WIDTH> values[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) run.take(vector(u) < whole ? vector(u) : 0, values[u]);
        end_loads();
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            if (vector(u) < whole) run.stage(vector(u), values[u]);
    }
    if (tail < count) {
        Values<1> one;
        run.take(tail, one);
        run.stage(tail, one);
    }
    __syncthreads();
#pragma unroll 1
    for (int start = threadIdx.x * length; start < count; start += THREADS * length)
        scan_row((Partial *)shared_memory() + start, length);
    __syncthreads();
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
        if (vector(u) < whole) run.write<WIDTH>(vector(u));
    if (tail < count) run.write<1>(tail);
}
