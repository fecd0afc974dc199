// Walks the outputs in the order of their memory. A block owns THREADS * UNROLL neighbouring
// vectors of WIDTH elements. A thread owns UNROLL of them, THREADS apart, and asks for all its
// inputs before it uses any. The head and the tail are the elements before and after the
// vectors. The last block's last threads take them, since those have the fewest vectors.
#pragma slot constants

#include "device/space.cu"
#include "elementwise/evaluate.cu"
#include "elementwise/params.h"

typedef Either<WIDE, i64, i32> Index;

#pragma slot parameters

template <int I> DEVICE Index offset_of(const Parameters &p, Index index) {
    if constexpr (Tensor<I>::access == ACCESS_DENSE || Tensor<I>::access == ACCESS_SHIFTED)
        return index;
    else
        return offset_at<RANK>(p.axes, I, index);
}

// With LONG_ROWS, only a vector's first lane and the start of the next row need divisions.
template <int I, int N> DEVICE Index lane_offset(const Parameters &p, Index index, int lane) {
    if constexpr (LONG_ROWS && Tensor<I>::access == ACCESS_GATHER) {
        const Index length = Index(p.axes[0].extent.value),
                    column = divmod(index, p.axes[0].extent);
        const bool wraps = lane >= length - column;
        const Index own = offset_at<RANK - 1>(p.axes + 1, I, index);
        const Index next = offset_at<RANK - 1>(p.axes + 1, I, index + (N > length - column));
        return (wraps ? next : own) +
               ((wraps ? column - length : column) + lane) * Index(p.axes[0].strides[I]);
    } else {
        return offset_of<I>(p, index + lane);
    }
}

// These two recurse, because lambdas would add a twentieth to the time that a new spec compiles in.
template <int I = 0, int N>
DEVICE void read_inputs(const Parameters &p, Index index, Values<N> &values) {
    if constexpr (I < INPUTS) {
        if constexpr (Tensor<I>::access == ACCESS_DENSE)
            get<I>(values) = load<N>(data<I>(p.arguments) + index);
        else
            get<I>(values) = read<I, N>(
                p.arguments, [&](int lane) { return lane_offset<I, N>(p, index, lane); });
        if constexpr (I + 1 < INPUTS) read_inputs<I + 1>(p, index, values);
    }
}

template <int I = INPUTS, int N>
DEVICE void write_outputs(const Parameters &p, Index index, Values<N> &values) {
    if constexpr (I == INPUTS) evaluate(values, p.arguments);
    write<I>(p.arguments, offset_of<I>(p, index), values);
    if constexpr (I + 1 < TENSORS) write_outputs<I + 1>(p, index, values);
}

// A template, so that a kernel with no head or tail spends no time compiling it.
template <int N> DEVICE void take_head_tail(const Parameters &p) {
#pragma unroll 1
    for (int i = THREADS - 1 - threadIdx.x; i < int(p.head_tail); i += THREADS) {
        const Index index = Index(i < p.head ? i : i + p.vectors * WIDTH);
        Values<N> one;
        read_inputs(p, index, one);
        write_outputs(p, index, one);
    }
}

// A gathered input takes many small loads, of which too few are in flight to keep memory busy.
// One element of each vector reaches every line, if threads differ in which they take.
template <int I = 0> DEVICE void prefetch_gathered(const Parameters &p, Index index) {
    if constexpr (Tensor<I>::access == ACCESS_GATHER)
        prefetch_l2(data<I>(p.arguments) + offset_of<I>(p, index));
    if constexpr (I + 1 < INPUTS) prefetch_gathered<I + 1>(p, index);
}

KERNEL(THREADS) elementwise_stream(const __grid_constant__ Parameters p) {
    const Index head = Index(p.head), vectors = Index(p.vectors);
    const Index first = Index(blockIdx.x) * (THREADS * UNROLL) + Index(threadIdx.x);
    if constexpr (AHEAD > 0)
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const Index later = first + u * THREADS + AHEAD;
            if (later < vectors)
                prefetch_gathered(p, head + later * WIDTH + threadIdx.x / 8 % WIDTH);
        }
    pdl_sync();

    if (first < vectors) {
        // Past the end a thread reads its first vector again: a branch would make each load
        // wait for the one before.
        Values<WIDTH> values[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const Index vector = first + u * THREADS;
            read_inputs(p, head + (vector < vectors ? vector : first) * WIDTH, values[u]);
        }
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const Index vector = first + u * THREADS;
            if (vector < vectors) write_outputs(p, head + vector * WIDTH, values[u]);
        }
    }
    if constexpr (HEAD_TAIL)
        if (blockIdx.x == gridDim.x - 1) take_head_tail<1>(p);
}
