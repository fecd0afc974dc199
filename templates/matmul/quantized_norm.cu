// For quantized_mma.cu with NORM, where a tile has one row of A. The block normalises all of it at
// the start, and keeps it in the stages' idle rows: k-block j is row j / STAGES of its usual stage.
#include "matmul/norm.cu"
#include "matmul/quantized_stages.cu"

// The whole block calls it, and the next __syncthreads makes the row visible.
template <class P> DEVICE void stage_normalized(const P &p, const Tile &tile, char *stages) {
    constexpr int WIDTH = VECTOR_BYTES / sizeof(Stored<A>), UNROLL = 4, STEP = THREADS * WIDTH;
    typedef RowNorms<WIDTH> Norms;
    const Norms norms((real *)stages, 1);
    const int depth = tile.k_end - tile.k_begin, padded = (depth + TILE_K - 1) / TILE_K * TILE_K;
    const auto inside = [&](int k) { return k < depth ? tile.k_begin + k : 0; };
    typename Norms::Chunk weights[UNROLL];
    const auto fetch = [&](int first) {
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            weights[u] = Norms::weights_at(p, inside(first + u * STEP));
    };
    fetch(norms.first_k());
    norms.template measure<UNROLL>(p, tile);
    const real factor = norms.factor(p, 0);
    const Stored<A> *const row = norms.source(p, tile);
    __syncthreads();
#pragma unroll 1
    for (int first = norms.first_k(); first < padded; first += UNROLL * STEP) {
        typename Norms::Chunk chunks[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            chunks[u] = Norms::chunk_at(p, row, inside(first + u * STEP));
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const u32 k = first + u * STEP, block = k / TILE_K;
            if (k >= padded) break;
            *(Fragment *)(stages + block % STAGES * STAGE_BYTES + block / STAGES * ROW_BYTES<A> +
                          k % TILE_K * sizeof(Stored<A>)) =
                k < depth ? bit_cast<Fragment>(Norms::apply(chunks[u], factor, weights[u]))
                          : Fragment{};
        }
        if (first + UNROLL * STEP < padded) fetch(first + UNROLL * STEP);
    }
}
