// The RMS norm of a tile's rows of A. The warps share the rows, and then each row's k.
#include "device/functions.cu"
#include "matmul/scheduler.cu"

template <class P> DEVICE real rms_factor(const P &p, real squares, i64 count) {
    return 1 / sqrt(squares / real(count) + p.arguments[TENSORS].number);
}

template <int WIDTH> struct RowNorms {
    static constexpr int WARPS = THREADS / WARP_THREADS;
    typedef Vector<Stored<A>, WIDTH> Chunk;

    real *const sums; // in shared memory, one for each warp
    const int apart;  // the warps of one row; a power of two, and no less than the rows

    DEVICE RowNorms(real *shared, int rows)
        : sums(shared), apart(rows > 4   ? 8
                              : rows > 2 ? 4
                                         : rows) {}

    DEVICE int own_row() const { return threadIdx.x / WARP_THREADS & (apart - 1); }
    DEVICE int first_k() const {
        return (threadIdx.x / WARP_THREADS / apart * WARP_THREADS + threadIdx.x % WARP_THREADS) *
               WIDTH;
    }
    DEVICE int step_k() const { return THREADS * WIDTH / apart; }

    // Rows past the edge repeat the first.
    DEVICE const Stored<A> *source(const Parameters &p, const Tile &tile) const {
        const Index row = tile.row + own_row();
        return data<A>(p.arguments) +
               row_offset<A>(p, stored_row<A>(p, row < rows_of<A>(p, tile) ? row : tile.row));
    }
    static DEVICE Chunk chunk_at(const Parameters &p, const Stored<A> *row, Index k) {
        return load<WIDTH>(row + column_offset<A, (WIDTH > 1)>(p, k));
    }
    static DEVICE Chunk weights_at(const Parameters &p, Index k) {
        return load<WIDTH>(data<NORM>(p.arguments) + column_offset<NORM, (WIDTH > 1)>(p, k));
    }

    // The whole block calls it.
    template <int UNROLL = 2> DEVICE void measure(const Parameters &p, const Tile &tile) const {
        const Stored<A> *const row = source(p, tile);
        real sum = 0;
#pragma unroll 1
        for (Index first = first_k(); first < p.k; first += UNROLL * step_k()) {
            Chunk chunks[UNROLL];
#pragma unroll
            for (int u = 0; u < UNROLL; u++)
                chunks[u] = chunk_at(p, row, first + u * step_k() < p.k ? first + u * step_k() : 0);
#pragma unroll
            for (int u = 0; u < UNROLL; u++)
                if (first + u * step_k() < p.k) add_squares(chunks[u], sum);
        }
        gather(sum);
    }

    static DEVICE void add_squares(const Chunk &chunk, real &sum) {
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            const real x = convert_lane<real>(chunk, lane);
            sum = fma(x, x, sum);
        }
    }

    // The whole block calls it, each thread with its part of its row's sum.
    DEVICE void gather(real sum) const {
#pragma unroll
        for (int other = WARP_THREADS / 2; other > 0; other /= 2)
            sum += __shfl_xor_sync(~0u, sum, other);
        if (threadIdx.x % WARP_THREADS == 0) sums[threadIdx.x / WARP_THREADS] = sum;
        __syncthreads();
    }

    DEVICE real factor(const Parameters &p, int row) const {
        real sum = 0;
#pragma unroll
        for (int w = 0; w < WARPS; w++)
            if (((w ^ row) & (apart - 1)) == 0) sum += sums[w];
        return rms_factor(p, sum, p.k);
    }

    static DEVICE Chunk apply(const Chunk &x, real factor, const Chunk &weights) {
        Vector<real, WIDTH> values;
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            values.at[lane] =
                convert_lane<real>(x, lane) * factor * convert_lane<real>(weights, lane);
        return convert_all<Stored<A>>(values);
    }
};
