// Merges what the blocks of reduce/fold.cu parked. A team owns one output.
#pragma slot constants

#include "reduce/result.cu"

struct Parameters {
    Argument arguments[OPERANDS];
    const Parked *parked;
    i64 splits;
    Rows rows;
};

KERNEL(THREADS) reduce_finish(const __grid_constant__ Parameters p) {
    Row row(p.rows, p.arguments);
    const Parked *parked = p.parked + row.index * p.splits;
    const int splits = int(p.splits);
    Parked total = Parked::identity();
    await_earlier_kernels();
#pragma unroll 1
    for (int first = row.member; first < splits; first += UNROLL * row.group) {
        Parked parts[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const int split = first + u * row.group;
            parts[u] = load_one(parked + (split < splits ? split : 0));
        }
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            if (first + u * row.group < splits) total = merge(total, parts[u]);
    }
    total = row.merged(total);
    if (!row.spare && row.leads()) store_one(row.own<OUT>(), result_of(total, p.rows.length));
}
