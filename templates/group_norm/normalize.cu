// A block owns one split of a unit, and reads it twice: to measure it, and to write it. With
// several splits those are two launches, and each block of the second merges its unit's partials.
//
// Without SLAB a unit is one group, whose vectors the threads take in turn. With SLAB it is
// neighbouring groups of a channels-last tensor, and a thread owns one column of vectors in every
// `rows`th place. Groups of 10 in bf16 make a slab of 16 groups and 20 columns, where column 1 has
// 2 channels of group 0 and 6 of group 1.
#pragma slot constants

#include "device/functions.cu"
#include "device/operands.cu"
#include "device/space.cu"
#include "group_norm/params.h"

#pragma slot parameters

constexpr int OUT = INPUTS, EPS = TENSORS;

#include "group_norm/moments.cu"
#include "group_norm/share.cu"

// The spec's epilogue. The output stands for acc.
template <int N> DEVICE void evaluate(Values<N> &values, int lane, const Argument *arguments) {
#pragma slot expressions
}

struct Shared {
    Pair *norms = (Pair *)shared_memory(); // each group's mean and 1 / deviation
    Moments *parts = (Moments *)(norms + blockDim.x);
    real *counts = (real *)(parts + blockDim.x);
    Pair *lanes = (Pair *)(counts + blockDim.x); // [row, channel of the slab]
};

// Memory stays busy with a thread's next items while it works on those that it has.
DEVICE void prefetch(const Parameters &p, const Share &own, Index item) {
#pragma unroll
    for (int u = 0; u < UNROLL && RANK > 0; u++)
        if (item + u * p.rows < own.end)
            prefetch_l2(data<X>(p.arguments) + own.locate(p, item + u * p.rows, item).of[X]);
}

DEVICE Running run_through(const Parameters &p, const Share &own) {
    Running running = {};
#pragma unroll 1
    for (Index item = own.first; item < own.end; item += UNROLL * p.rows) {
        Vector<Stored<X>, WIDTH> x[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            x[u] = read_at<X>(p, own.locate(p, item + u * p.rows, item));
        prefetch(p, own, item + UNROLL * p.rows);
        end_loads();
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            if (item == own.first) running.first[lane] = convert_lane<real>(x[0], lane);
#pragma unroll
        for (int u = 0; u < UNROLL; u++) running.add(x[u], item + u * p.rows < own.end);
    }
    return running;
}

DEVICE Moments measure(const Parameters &p, const Share &own, const Shared &shared) {
    const Running running = run_through(p, own);
    if constexpr (SLAB) {
        if (own.column == 0) shared.counts[own.row] = running.count;
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++)
            shared.lanes[threadIdx.x * WIDTH + lane] = {running.of(lane).mean,
                                                        running.of(lane).variance};
        __syncthreads();
        const int channels = int(p.channels.value);
        return merge_groups(p, shared.parts, p.rows * channels, [&](int group, int row) {
            const int channel = divmod(row, p.channels);
            const Pair found = shared.lanes[(row * p.groups + group) * channels + channel];
            return Moments{shared.counts[row], found.at[0], found.at[1]};
        });
    } else {
        Moments total = running.of(0);
#pragma unroll
        for (int lane = 1; lane < WIDTH; lane++) total = merge(total, running.of(lane));
        return merge_groups(p, shared.parts, p.rows, [&](int, int) { return total; });
    }
}

DEVICE real *partial(const Parameters &p, const Share &own, int group, Index split) {
    return (real *)p.partials + 2 * ((i64(own.unit) * p.groups + group) * p.measured + split);
}

// Only the ratios of counts matter, so a split's is that of its items.
DEVICE Moments merge_splits(const Parameters &p, const Share &own, const Shared &shared) {
    return merge_groups(p, shared.parts, int(p.measured), [&](int group, int split) {
        const Pair found = load<2>(partial(p, own, group, split));
        return Moments{real(minimum(p.measured_span, p.items - split * p.measured_span)),
                       found.at[0], found.at[1]};
    });
}

template <int I>
DEVICE Vector<Stored<I>, WIDTH> read_or(const Parameters &p, const Offsets &at, real absent) {
    return p.given >> I & 1 ? read_at<I>(p, at) : splat<WIDTH>(convert<Stored<I>>(absent));
}

struct Weights {
    Vector<Stored<WEIGHT>, WIDTH> weights;
    Vector<Stored<BIAS>, WIDTH> biases;
};

DEVICE Weights read_weights(const Parameters &p, const Offsets &at) {
    return {read_or<WEIGHT>(p, at, 1), read_or<BIAS>(p, at, 0)};
}

// A vector's weights then take so few registers that they can be in flight with it.
constexpr bool ONE_CHANNEL =
    !SLAB && Tensor<WEIGHT>::access == ACCESS_SPLAT && Tensor<BIAS>::access == ACCESS_SPLAT;

// acc is (x - mean) * scale + bias.
struct Affine {
    real mean[WIDTH], scale[WIDTH], bias[WIDTH];

    DEVICE void take(const Parameters &p, const Share &own, const Weights &given,
                     const Pair *norms) {
#pragma unroll
        for (int lane = 0; lane < WIDTH; lane++) {
            const Pair norm = norms[SLAB ? divide(own.column * WIDTH + lane, p.channels) : 0];
            mean[lane] = norm.at[0];
            scale[lane] = norm.at[1] * convert_lane<real>(given.weights, lane);
            bias[lane] = convert_lane<real>(given.biases, lane);
        }
    }
};

DEVICE void write_share(const Parameters &p, const Share &own, const Weights &of_slab,
                        const Pair *norms) {
    Affine affine;
    if constexpr (SLAB) affine.take(p, own, of_slab, norms);
#pragma unroll 1
    for (Index item = own.first; item < own.end; item += UNROLL * p.rows) {
        Values<WIDTH> values[UNROLL];
        Weights weights[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const Offsets at = own.locate(p, item + u * p.rows, item);
            for_each<X, STRIDED>([&](auto tensor) {
                constexpr int I = tensor.value;
                if constexpr (I != WEIGHT && I != BIAS && I != OUT)
                    get<I>(values[u]) = read_at<I>(p, at);
            });
            if constexpr (ONE_CHANNEL) weights[u] = read_weights(p, at);
        }
        end_loads();
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const Offsets at = own.locate(p, item + u * p.rows, item);
            if constexpr (!SLAB)
                affine.take(p, own, ONE_CHANNEL ? weights[u] : read_weights(p, at), norms);
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++) {
                const real x = convert_lane<real>(get<X>(values[u]), lane);
                get<OUT>(values[u]).at[lane] =
                    fma(x - affine.mean[lane], affine.scale[lane], affine.bias[lane]);
                evaluate(values[u], lane, p.arguments);
            }
            if (item + u * p.rows < own.end) write_at(p, at, values[u]);
        }
    }
}

// The second launch goes backwards, since the L2 cache holds what the first one read last.
DEVICE void do_job(const Parameters &p, Index job) {
    const Share own(p, p.measures ? job : Index(p.jobs) - 1 - job);
    const Shared shared;
    if (p.measures) prefetch(p, own, own.first);
    pdl_sync();
    Weights of_slab;
    Moments found;
    if (p.measures) found = measure(p, own, shared);
    if (SLAB && p.writes) of_slab = read_weights(p, own.base);
    if (!p.measures) found = merge_splits(p, own, shared);
    const int group = threadIdx.x;
    if (group < p.groups && p.writes)
        shared.norms[group] = {found.mean, rsqrt(found.variance + p.arguments[EPS].number)};
    else if (group < p.groups)
        store(partial(p, own, group, own.split), Pair{found.mean, found.variance});
    __syncthreads();
    if (p.writes) write_share(p, own, of_slab, shared.norms);
}

KERNEL(MOST_THREADS, BLOCKS) group_norm(const __grid_constant__ Parameters p) {
    if constexpr (RANK > 0) {
        do_job(p, blockIdx.x);
    } else {
#pragma unroll 1
        for (i64 job = blockIdx.x; job < p.jobs; job += gridDim.x) do_job(p, Index(job));
    }
}
