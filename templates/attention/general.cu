// Any call, on the CUDA cores. A block owns 16 rows, and a warp four of them. For the scores a lane
// owns one of 32 keys, and for the results four of every 128 columns. Heads past WIDEST_HEAD take
// several passes: of the queries in each block of keys, and of the whole for the results.
#pragma slot constants

#include "attention/result.cu"
#include "attention/score.cu"

constexpr int THREADS = GENERAL_THREADS, ROWS = GENERAL_ROWS, KEYS = GENERAL_KEYS,
              SLAB = GENERAL_SLAB;
constexpr int OWN = ROWS / (THREADS / WARP_THREADS); // rows of a warp
typedef Vector<f32, 4> Quad;

struct Shared {
    f32 queries[ROWS][WIDEST_HEAD];
    f32 slab[KEYS][SLAB + 4]; // of K, then of V
    f32 weights[KEYS][ROWS];
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the host gives other shared memory");

DEVICE void stage_queries(const Parameters &p, const Work &work, int first, Shared &shared) {
    __syncthreads();
#pragma unroll 1
    for (int r = 0; r < ROWS; r++) {
        const Stored<Q> *const from = row_of<Q>(p, work.sequence, row_at(p, work, r));
        for (int column = first + threadIdx.x; column < first + WIDEST_HEAD; column += THREADS)
            shared.queries[r][column - first] =
                column < p.d ? convert<f32>(load_one(from + column * p.strides[Q].column)) : 0;
    }
}

template <int I>
DEVICE void stage_keys(const Parameters &p, const Work &work, i64 key, int first, Shared &shared) {
    const i64 width = I == K ? p.d : p.dv, column = first + threadIdx.x;
    const KvAccessor kv = work.kv();
    const i64 own = key + threadIdx.x % WARP_THREADS; // each lane finds one key's row
    const u64 own_row = u64(kv.row<I>(p, own, kv.page_of(p, own)));
    __syncthreads();
#pragma unroll 8
    for (int j = 0; j < KEYS; j++) {
        const Stored<I> *const row = (const Stored<I> *)__shfl_sync(~0u, own_row, j);
        Stored<I> value = {};
        if (row && column < width) value = load_one(row + column * p.strides[I].column);
        shared.slab[j][threadIdx.x] = convert<f32>(value);
    }
    __syncthreads();
}

DEVICE void find_products(const Parameters &p, const Work &work, i64 key, Shared &shared,
                          f32 (&products)[OWN]) {
#pragma unroll 1
    for (int first = 0; first < p.d; first += SLAB) {
        if (p.d > WIDEST_HEAD && first % WIDEST_HEAD == 0) stage_queries(p, work, first, shared);
        stage_keys<K>(p, work, key, first, shared);
#pragma unroll 2
        for (int at = 0; at < lesser(SLAB, int(p.d) - first); at += 4) {
            const Quad k = *(const Quad *)&shared.slab[threadIdx.x % WARP_THREADS][at];
#pragma unroll
            for (int r = 0; r < OWN; r++) {
                const Quad q =
                    *(const Quad *)&shared
                         .queries[threadIdx.x / WARP_THREADS * OWN + r][first % WIDEST_HEAD + at];
                products[r] += fma(q.at[0], k.at[0], q.at[1] * k.at[1]) +
                               fma(q.at[2], k.at[2], q.at[3] * k.at[3]);
            }
        }
    }
}

// Gives this lane's weight, and the factor for the sums so far. The total's sum is the lane's own.
DEVICE f32 weigh(const Parameters &p, const Work &work, const Row &row, i64 key, f32 product,
                 Online<f32> &total, f32 &factor) {
    const i64 end = end_of(p, work, row);
    const bool hidden = !work.kv().has(key) || key < end - p.window || key >= end ||
                        (p.mask_bytes && mask_hides(p, mask_of(p, work, row), key));
    const f32 score = hidden ? -infinity<f32>() : Scorer(p, work, row)(product, key);
    const f32 max =
        maximum(total.max, merge_lanes(Total<REDUCE_MAX, f32>{score}, 1, WARP_THREADS).value);
    const f32 weight = correction(score, max);
    factor = correction(total.max, max);
    total = {max, fma(total.sum, factor, weight)};
    return weight;
}

DEVICE void add_values(const Shared &shared, const f32 (&factors)[OWN], Quad (&accum)[OWN]) {
    Quad added[OWN] = {};
#pragma unroll 2
    for (int j = 0; j < KEYS; j++) {
        const Quad v = *(const Quad *)&shared.slab[j][threadIdx.x % WARP_THREADS * 4];
        const Quad weights = *(const Quad *)&shared.weights[j][threadIdx.x / WARP_THREADS * OWN];
#pragma unroll
        for (int i = 0; i < 4 * OWN; i++)
            added[i / 4].at[i % 4] = fma(weights.at[i / 4], v.at[i % 4], added[i / 4].at[i % 4]);
    }
#pragma unroll
    for (int i = 0; i < 4 * OWN; i++)
        accum[i / 4].at[i % 4] =
            fma(accum[i / 4].at[i % 4], factors[i / 4], added[i / 4].at[i % 4]);
}

// Writes the columns of `out` from `first` on.
DEVICE void attend(const Parameters &p, const Work &work, int first, Shared &shared) {
    const int lane = threadIdx.x % WARP_THREADS, first_row = threadIdx.x / WARP_THREADS * OWN;
    Row rows[OWN];
    Online<f32> totals[OWN];
    Quad accum[WIDEST_HEAD / SLAB][OWN] = {};
#pragma unroll
    for (int r = 0; r < OWN; r++) {
        rows[r] = row_at(p, work, first_row + r);
        totals[r] = Online<f32>::identity();
    }
    stage_queries(p, work, 0, shared);
#pragma unroll 1
    for (i64 key = work.key, left = work.blocks; left > 0; key -= KEYS, left--) {
        f32 products[OWN] = {}, factors[OWN];
        find_products(p, work, key, shared, products);
        __syncwarp();
#pragma unroll
        for (int r = 0; r < OWN; r++)
            shared.weights[lane][first_row + r] =
                weigh(p, work, rows[r], key + lane, products[r], totals[r], factors[r]);
#pragma unroll
        for (int slab = 0; slab < WIDEST_HEAD / SLAB; slab++) {
            if (first + slab * SLAB >= p.dv) break;
            stage_keys<V>(p, work, key, first + slab * SLAB, shared);
            add_values(shared, factors, accum[slab]);
        }
    }
#pragma unroll
    for (int r = 0; r < OWN; r++) {
        totals[r].sum = merge_lanes(Total<REDUCE_SUM, f32>{totals[r].sum}, 1, WARP_THREADS).value;
        const f32 factor = conclude(p, work.sequence, rows[r], totals[r], lane == 0);
#pragma unroll
        for (int i = 0; i < 4 * WIDEST_HEAD / SLAB; i++) {
            const int column = first + i / 4 * SLAB + lane * 4 + i % 4;
            if (rows[r].exists && column < p.dv)
                store_one(row_of<OUT_AT>(p, work.sequence, rows[r]) +
                              column * p.strides[OUT_AT].column,
                          convert<Stored<OUT_AT>>(normalised(accum[i / 4][r].at[i % 4], factor)));
        }
    }
}

KERNEL(THREADS, 1) attention_general(const __grid_constant__ Parameters p) {
    pdl_sync();
#pragma unroll 1
    for (i64 index = blockIdx.x; index < tile_count(p); index += gridDim.x)
#pragma unroll 1
        for (int first = 0; first == 0 || first < p.dv; first += WIDEST_HEAD)
            attend(p, work_at<ROWS, KEYS>(p, index), first, *(Shared *)shared_memory());
}
