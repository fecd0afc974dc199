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

// What a thread turns at once. One that is outside the heads reads their first pairs.
struct Turn {
    Pairs pairs;
    Pairs::Lanes halves[2], weights[2];
    bool is_inside;

    DEVICE void take(const Parameters &p, const Tile &tile, i64 out, Index head, Index pair) {
        is_inside = head < p.n && pair < Index(p.pairs.value);
        if (!is_inside) head = pair = 0;
        pairs.take(p, tile.batch, tile.row, head, pair);
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const Index first = i * Index(p.pairs.value);
            halves[i] = lanes_at<OUT>(p, out, pairs.column + first);
            if constexpr (HEAD_NORM)
                weights[i] = lanes_at<WEIGHT>(
                    p, row_offset<WEIGHT>(p, head < p.first_value ? head : 0), pair + first);
        }
    }

    DEVICE real add_squares(real sum) const {
#pragma unroll
        for (int i = 0; i < 2; i++)
            for (const real x : halves[i].at) sum = is_inside ? fma(x, x, sum) : sum;
        return sum;
    }

    DEVICE void finish(const Parameters &p, i64 out, real factor) {
#pragma unroll
        for (int i = 0; i < 2; i++)
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++)
                if (HEAD_NORM && pairs.head < p.first_value)
                    halves[i].at[lane] = halves[i].at[lane] * factor * weights[i].at[lane];
        pairs.finish(p, out, halves[0], halves[1]);
    }
};

KERNEL(THREADS) matmul_rotate(const __grid_constant__ Parameters p) {
    constexpr int STEP = LANES * WIDTH;
    const Index pairs = Index(p.pairs.value), first = threadIdx.x % LANES * WIDTH;
    pdl_sync();
    PersistentScheduler<> scheduler = {p};
    for (Tile tile; scheduler.next(tile);) {
        const Index head = tile.column + threadIdx.x / LANES;
        const i64 out = Pairs::start<OUT>(p, tile.batch, tile.row);
        // A head seldom has more than one step, and then nothing is read twice.
        Index start = (pairs - 1) / STEP * STEP;
        Turn own;
        real sum = 0;
#pragma unroll 1
        for (Index at = HEAD_NORM ? 0 : start; at <= start; at += STEP) {
            own.take(p, tile, out, head, at + first);
            sum = own.add_squares(sum);
        }
#pragma unroll
        for (int other = LANES / 2; HEAD_NORM && other > 0; other /= 2)
            sum += __shfl_xor_sync(~0u, sum, other);
        real factor = 1;
        if constexpr (HEAD_NORM) factor = rms_factor(p, sum, 2 * pairs);
#pragma unroll 1
        while (true) {
            if (own.is_inside) own.finish(p, out, factor);
            if ((start -= STEP) < 0) break;
            own.take(p, tile, out, head, start + first);
        }
    }
}
