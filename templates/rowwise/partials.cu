// The partial results of a row's reductions. Each is two numbers of type T, of which a PLAIN one
// uses only the first.
#include "device/totals.cu"

enum PartialForm {
    PLAIN,
    // A sum; and the value that all terms have, or NaN once two differ. The mean of a constant row
    // is then that constant, and x - row_mean(x) is exactly 0.
    MEAN_OF_VALUES,
    // A sum; and that sum times SQUARES_SCALE, which serves when the first overflows.
    MEAN_OF_SQUARES,
    // The greatest term, and the sum of exp(term - greatest).
    LOG_SUM_EXP,
};

constexpr f32 SQUARES_SCALE = 0x1p-60f;

template <PartialForm FORM, int OP, class T> struct Pair {
    T first, second;

    static DEVICE Pair identity() {
        return {FORM == LOG_SUM_EXP ? lowest<T>() : T(0),
                FORM == MEAN_OF_VALUES ? highest<T>() : T(0)};
    }
    template <class U> DEVICE Pair<FORM, OP, U> as() const { return {U(first), U(second)}; }
};

template <int OP, class T> struct Pair<PLAIN, OP, T> {
    T first;

    static DEVICE Pair identity() { return {Total<OP, T>::identity().value}; }
    template <class U> DEVICE Pair<PLAIN, OP, U> as() const { return {U(first)}; }
};

// For x <= 0.
DEVICE f32 exp_of_gap(f32 x) { return ex2_approx(x * LOG2_E); }
DEVICE f64 exp_of_gap(f64 x) { return exp(x); }

template <PartialForm FORM, int OP, class T>
DEVICE Pair<FORM, OP, T> merge(Pair<FORM, OP, T> a, Pair<FORM, OP, T> b) {
    if constexpr (FORM == PLAIN) {
        return {merge(Total<OP, T>{a.first}, Total<OP, T>{b.first}).value};
    } else if constexpr (FORM == MEAN_OF_SQUARES) {
        return {a.first + b.first, a.second + b.second};
    } else if constexpr (FORM == MEAN_OF_VALUES) {
        const bool agree = a.second == b.second || maximum(a.second, b.second) == highest<T>();
        return {a.first + b.first, agree ? minimum(a.second, b.second) : not_a_number<T>()};
    } else {
        const bool ordered = a.first >= b.first;
        const T weight = a.first == b.first ? 1 : exp_of_gap(real(-fabs(a.first - b.first)));
        return {maximum(a.first, b.first),
                fma(ordered ? b.second : a.second, weight, ordered ? a.second : b.second)};
    }
}

// Neighbouring lanes compare themselves with their first at once, which takes a lone row much less
// time than merging in pairs. If that first lane has no terms, neither have the others.
template <int OP, class T>
DEVICE Pair<MEAN_OF_VALUES, OP, T> merge_lanes(Pair<MEAN_OF_VALUES, OP, T> own, int low, int high) {
    if constexpr (INTERLEAVED) return merge_lanes<Pair<MEAN_OF_VALUES, OP, T>>(own, low, high);
    const int lanes = lesser<int>(high, WARP_THREADS), leader = threadIdx.x % WARP_THREADS & -lanes;
    const T common = __shfl_sync(~0u, own.second, leader);
    const u32 differing = __ballot_sync(~0u, own.second != common && own.second != highest<T>());
    return {merge_lanes(Total<OP, T>{own.first}, low, high).value,
            differing >> leader << (WARP_THREADS - lanes) ? not_a_number<T>() : common};
}

template <PartialForm FORM, int OP, int N>
DEVICE Pair<FORM, OP, real> partial_of(const Vector<real, N> &terms) {
    Total<FORM == LOG_SUM_EXP ? REDUCE_MAX : OP, real> total = {terms.at[0]};
#pragma unroll
    for (int lane = 1; lane < N; lane++) total = merge(total, {terms.at[lane]});
    if constexpr (FORM == PLAIN) {
        return {total.value};
    } else if constexpr (FORM == MEAN_OF_SQUARES) {
        return {total.value, total.value * SQUARES_SCALE};
    } else if constexpr (FORM == MEAN_OF_VALUES) {
        bool alike = terms.at[0] < highest<real>();
#pragma unroll
        for (int lane = 1; lane < N; lane++) alike &= terms.at[lane] == terms.at[0];
        return {total.value, alike ? terms.at[0] : not_a_number<real>()};
    } else {
        // Beside an infinite maximum, any sum that is not NaN will do.
        const real origin = fabs(total.value) < highest<real>() ? total.value : 0;
        real sum = 0;
#pragma unroll
        for (int lane = 0; lane < N; lane++) sum += exp_of_gap(terms.at[lane] - origin);
        return {total.value, sum};
    }
}

template <PartialForm FORM, int OP> DEVICE real result_of(Pair<FORM, OP, real> total, i64 length) {
    if constexpr (FORM == LOG_SUM_EXP) {
        return fabs(total.first) < highest<real>() ? total.first + log(total.second) : total.first;
    } else if constexpr (FORM == MEAN_OF_SQUARES) {
        const bool overflowed = total.first == highest<real>();
        return (overflowed ? total.second : total.first) / real(length) *
               (overflowed ? 1 / SQUARES_SCALE : 1);
    } else if constexpr (FORM == MEAN_OF_VALUES) {
        const bool constant = fabs(total.second) > 0 && total.second < highest<real>();
        return constant ? total.second : total.first / real(length);
    } else {
        return OP == REDUCE_MEAN ? total.first / real(length) : total.first;
    }
}
