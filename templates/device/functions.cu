// The functions of the expression language that CUDA lacks. T is f32 or f64.
#include "device/ptx.cu"

constexpr f32 LOG2_E = 1.44269504f;

template <class T> DEVICE T infinity() { return T(bit_cast<f32>(0x7f800000u)); }
template <class T> DEVICE T not_a_number() { return T(bit_cast<f32>(0x7fc00000u)); }

// As a condition, NaN is false.
template <class T> DEVICE bool holds(T x) { return x < 0 || x > 0; }
template <class T> DEVICE T is_nan(T x) { return x != x; }
template <class T> DEVICE T is_infinite(T x) { return fabs(x) == infinity<T>(); }
template <class T> DEVICE T sign(T x) { return x != x ? x : T((x > 0) - (x < 0)); }

// NaN if either is, and +0 is above -0. From sm_80 on, f32 has an instruction for each.
template <class T> DEVICE T maximum(T a, T b) { return a != a || b != b ? a + b : fmax(a, b); }
template <class T> DEVICE T minimum(T a, T b) { return a != a || b != b ? a + b : fmin(a, b); }
DEVICE i64 maximum(i64 a, i64 b) { return a > b ? a : b; }
DEVICE i64 minimum(i64 a, i64 b) { return a < b ? a : b; }
template <class T> DEVICE T clamp(T x, T low, T high) { return minimum(maximum(x, low), high); }
template <class T> DEVICE T relu(T x) { return maximum(x, T(0)); }

DEVICE f64 reciprocal(f64 x) { return 1 / x; }

// The exponential never overflows, so tiny results keep their digits.
template <class T> DEVICE T sigmoid(T x) {
    const T small = exp(-fabs(x));
    return (x < 0 ? small : T(1)) * reciprocal(1 + small);
}

// x times a weight that falls to 0 faster than x grows: the limit at -inf is -0.
template <class T> DEVICE T gated(T x, T weight) {
    return (x == -infinity<T>() ? T(-1) : x) * weight;
}

DEVICE f32 gated(f32 x, f32 weight) { return maximum(x, -0x1.fffffep127f) * weight; }

template <class T> DEVICE T silu(T x) { return gated(x, sigmoid(x)); }

// x / (1 + exp(-x)), in 11 instructions for 15. exp(-x) is the square of 2^t, times 1 + r for what
// rounding t left out. Both sides of the fraction are scaled down, so that the square overflows
// only where the result is 0. At +inf, r is NaN, which saturates to 0.
DEVICE f32 silu(f32 x) {
    constexpr f32 SCALE = 0x1p-32f, LN_4 = 1.38629436f, LN_4_EXCESS = 3.80930842e-9f;
    x = maximum(x, -128.0f);
    const f32 t = x * -0.721347520f, r = fma(t, LN_4_EXCESS, fma(t, -LN_4, -x));
    const f32 root = ex2_approx(t), factor = fmin(fmax(fma(r, SCALE, SCALE), 0.0f), 1.0f);
    return x * (SCALE * reciprocal(fma(root * factor, root, SCALE)));
}

template <class T> DEVICE T gelu(T x) {
    return gated(x, T(0.5) * erfc(x * T(-0.70710678118654752)));
}

// Its coefficients start with that of the highest power.
template <int N> DEVICE f32 polynomial(const f32 (&coefficients)[N], f32 x) {
    f32 sum = coefficients[0];
#pragma unroll
    for (int i = 1; i < N; i++) sum = fma(sum, x, coefficients[i]);
    return sum;
}

// In 15 instructions. With a = |x|, gelu is max(x, 0) less a times the normal distribution's tail.
// That tail is 4^(a P(a)) / Q(a) to two ulps, by a minimax fit that allows more where the tail is
// steep. From a = 15 on, it is 0 in f32. At infinity, the ratio is NaN, which saturates to 0.
DEVICE f32 gelu(f32 x) {
    const f32 P[] = {-5.22726714e-6f, 0.000402987964f, -0.375521362f, 0.396178991f};
    const f32 Q[] = {0.00386500568f, 0.0375485905f, 0.343922853f, 1.4101193f, 2.69420624f, 2};
    const f32 a = fabs(x), ratio = fmin(fmax(a * reciprocal(polynomial(Q, a)), 0.0f), 1.0f);
    const f32 root = ex2_approx(a * polynomial(P, a)); // its square may be subnormal
    return fma(-ratio * root, root, maximum(x, -0.0f));
}

// (1 + tanh(u)) / 2 is sigmoid(2u); the constants are 2 sqrt(2 / pi), and that times 0.044715.
template <class T> DEVICE T gelu_tanh(T x) {
    return gated(x, sigmoid(x * fma(x * x, T(0.071354816272600249), T(1.5957691216057308))));
}

template <class T> DEVICE T softplus(T x) { return relu(x) + log1p(exp(-fabs(x))); }

template <class T> DEVICE T logaddexp(T a, T b) {
    const T gap = a == b ? T(0) : fabs(a - b); // equal infinities have no difference
    return maximum(a, b) + log1p(exp(-gap));
}

template <class T> DEVICE T xlogy(T a, T b) { return a == 0 ? T(0) : a * log(b); }

template <class T> DEVICE T modulo(T a, T b) {
    const T rest = fmod(a, b);
    if (rest == 0) return copysign(T(0), b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

// Measured from the nearer end. Where b - a overflows, the ends are weighted apart.
template <class T> DEVICE T lerp(T a, T b, T weight) {
    const T span = b - a;
    const T between = !(fabs(span) < infinity<T>()) ? fma(weight, b, (1 - weight) * a)
                      : weight < T(0.5)             ? fma(weight, span, a)
                                                    : fma(weight - 1, span, b);
    return weight == 0 ? a : weight == 1 ? b : between;
}
