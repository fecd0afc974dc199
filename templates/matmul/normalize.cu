// Writes the normalised rows of A to B, which here is scratch memory. A block owns TILE_M rows, and
// reads them twice: the second time from the L1 cache.
#pragma slot constants

#include "matmul/norm.cu"

typedef RowNorms<WIDTH> Norms;
static_assert(Norms::WARPS * sizeof(real) == SHARED_BYTES, "the host gives other shared memory");

KERNEL(THREADS) matmul_normalize(const __grid_constant__ Parameters p) {
    const Norms norms((real *)shared_memory(), TILE_M);
    pdl_sync();
    PersistentScheduler<> scheduler = {p};
    for (Tile tile; scheduler.next(tile); __syncthreads()) {
        norms.measure(p, tile);
        const Index row = tile.row + norms.own_row();
        if (row >= p.m) continue;
        const real factor = norms.factor(p, norms.own_row());
        const Stored<A> *const from = norms.source(p, tile);
        Stored<A> *const to = data<B>(p.arguments) + row_offset<B>(p, row);
#pragma unroll 2
        for (Index k = norms.first_k(); k < p.k; k += norms.step_k())
            store(to + k,
                  Norms::apply(Norms::chunk_at(p, from, k), factor, Norms::weights_at(p, k)));
    }
}
