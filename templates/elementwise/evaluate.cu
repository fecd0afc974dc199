// The spec's expressions. vN is operand N.
#include "device/functions.cu"
#include "device/operands.cu"

template <int N> DEVICE void evaluate_lane(Values<N> &values, int lane, const Argument *arguments) {
#pragma slot expressions
}

template <int N> DEVICE void evaluate(Values<N> &values, const Argument *arguments) {
#pragma unroll
    for (int lane = 0; lane < N; lane++) evaluate_lane(values, lane, arguments);
}
