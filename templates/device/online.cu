// Online softmax: the largest score so far, and the sum of exponentials measured from it.
#include "device/totals.cu"

// e^x for x <= 0. Rounding the product costs |x| / 2 units in the last place.
DEVICE f32 decay(f32 x) { return exp2(x * LOG2_E); }
DEVICE f64 decay(f64 x) { return exp(x); }

// For results that end in 16 bits. A square keeps subnormals in fewer instructions, for three more
// units in the last place.
DEVICE f32 quick_decay(f32 x) {
    const f32 root = ex2_approx(x * (LOG2_E / 2));
    return root * root;
}

// What scores are measured from. With nothing visible yet, any finite number makes them all 0.
template <class T> DEVICE T origin(T max) { return max == -infinity<T>() ? T(0) : max; }

// The factor for whatever was measured from `from`, now that the largest score is `to`.
template <class T> DEVICE T correction(T from, T to) { return decay(from - origin(to)); }

template <class T, class Sum = T> struct Online {
    T max;
    Sum sum;

    static DEVICE Online identity() { return {-infinity<T>(), 0}; }
};

template <class T, class Sum> DEVICE Online<T, Sum> merge(Online<T, Sum> a, Online<T> b) {
    const T max = maximum(a.max, b.max);
    return {max, a.sum * correction(a.max, max) + b.sum * correction(b.max, max)};
}

// One exponential a lane, where merging in pairs would take ten.
template <class T> DEVICE Online<T> merge_lanes(Online<T> own, int low, int high) {
    const T max = merge_lanes(Total<REDUCE_MAX, T>{own.max}, low, high).value;
    return {max,
            merge_lanes(Total<REDUCE_SUM, T>{own.sum * correction(own.max, max)}, low, high).value};
}

template <class T> DEVICE T log_sum_exp(Online<T> total) {
    return total.max == infinity<T>() ? total.max : total.max + log(total.sum);
}
