// A block owns THREADS * UNROLL neighbouring units of the list, wherever its rows begin and end,
// so narrow and wide rows keep every thread busy. A thread owns UNROLL units, THREADS apart: it
// asks for all their ids, then for all their data, and then writes.
#pragma slot constants

#include "embedding/table.cu"

typedef Either<WIDE, i64, i32> Index;

KERNEL(THREADS) embedding_rows(const __grid_constant__ Parameters p) {
    const Index first = Index(blockIdx.x) * (THREADS * UNROLL) + Index(threadIdx.x);
    const auto inside = [&](int u) { return first + u * THREADS < Index(p.count); };
    const auto offset = [&](int tensor, int u) {
        return offset_at<RANK>(p.axes, tensor, first + u * THREADS);
    };
    pdl_sync();

    i64 rows[UNROLL];
    Unit units[UNROLL];
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
        if (inside(u)) rows[u] = load_id(p, ID_TYPE, offset(IDS, u));
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
        if (inside(u)) rows[u] = row_of(p, rows[u], offset(TABLE, u) == 0);
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
        if (inside(u)) units[u] = read_unit(p, rows[u], offset(TABLE, u), offset(LIST, u));
#pragma unroll
    for (int u = 0; u < UNROLL; u++)
        if (inside(u))
            write_unit(
                p, rows[u], [&](int tensor) { return offset(tensor, u); }, units[u]);
}
