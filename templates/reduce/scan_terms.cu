// From a scan's inputs to its running results, and from those to its outputs.
#include "reduce/scan_params.h"

#include "device/online.cu"
#include "reduce/result.cu"

typedef Either<TERMS == TERMS_REAL, real, Running<real>> Term;
typedef Running<Either<IN_F64, f64, real>> Accumulator;
typedef Either<OP == REDUCE_LOGSUMEXP, Online<Accumulator>, Total<OP, Accumulator>> Partial;
static_assert(sizeof(Partial) == PARTIAL_BYTES, "the host gives other memory");

// The spec's map. vN is operand N.
template <int N> DEVICE Term mapped(Values<N> &values, int lane, const Argument *arguments) {
#pragma slot map
}

template <class P, class T> DEVICE P as_partial(T term) {
    if constexpr (OP == REDUCE_LOGSUMEXP)
        return {term, 1};
    else if constexpr (SCALED)
        return {as_factor(term).normalised()};
    else
        return {term};
}

template <class P> DEVICE Stored<OUT> as_output(P partial) {
    if constexpr (OP == REDUCE_LOGSUMEXP)
        return stored_as_output(log_sum_exp(partial));
    else
        return result_of(partial, 1);
}
