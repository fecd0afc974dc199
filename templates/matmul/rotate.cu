// Applies the rotary embedding to the output in place, after any norm of each head, and writes the
// cache. Here n counts heads. A block owns TILE_N heads of a row, and LANES threads share one.
#pragma slot constants

#include "matmul/norm.cu"
#include "matmul/rotary.cu"

constexpr int LANES = THREADS / TILE_N;
constexpr int WEIGHT = HEAD_NORM ? ROTARY + HEAD_NORM_WEIGHT : OUT;
typedef RotaryPairs<WIDTH, Parameters> Pairs;

template <int I> DEVICE Pairs::Lanes lanes_at(const Parameters &p, i64 start, Index column) {
    return convert_all<real>(load<WIDTH>(Pairs::at<I>(p, start, column)));
}

// The whole warp calls it.
DEVICE real head_factor(const Parameters &p, i64 out, Index head) {
    const Index size = 2 * Index(p.pairs.value);
    real sum = 0;
#pragma unroll 2
    for (Index i = threadIdx.x % LANES * WIDTH; i < size && head < p.first_value;
         i += LANES * WIDTH)
        for (const real x : lanes_at<OUT>(p, out, head * size + i).at) sum = fma(x, x, sum);
#pragma unroll
    for (int other = LANES / 2; other > 0; other /= 2) sum += __shfl_xor_sync(~0u, sum, other);
    return rms_factor(p, sum, size);
}

KERNEL(THREADS) matmul_rotate(const __grid_constant__ Parameters p) {
    const Index pairs = Index(p.pairs.value);
    pdl_sync();
    PersistentScheduler<> scheduler = {p};
    for (Tile tile; scheduler.next(tile);) {
        const Index head = tile.column + threadIdx.x / LANES;
        const i64 out = Pairs::start<OUT>(p, tile.batch, tile.row);
        real factor = 1;
        if constexpr (HEAD_NORM) factor = head_factor(p, out, head);
#pragma unroll 1
        for (Index pair = threadIdx.x % LANES * WIDTH; pair < pairs && head < p.n;
             pair += LANES * WIDTH) {
            Pairs own;
            own.take(p, tile.batch, tile.row, head, pair);
            const auto half = [&](Index first) {
                Pairs::Lanes x = lanes_at<OUT>(p, out, own.column + first);
                if (!HEAD_NORM || head >= p.first_value) return x;
                const auto weights = lanes_at<WEIGHT>(p, row_offset<WEIGHT>(p, head), pair + first);
#pragma unroll
                for (int lane = 0; lane < WIDTH; lane++)
                    x.at[lane] = x.at[lane] * factor * weights.at[lane];
                return x;
            };
            own.finish(p, out, half(0), half(pairs));
        }
    }
}
