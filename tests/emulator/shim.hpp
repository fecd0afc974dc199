// CUDA's built-ins and templates/device/ptx.cu, for the host C++ compiler. It includes no system
// header, which would make each kernel's build ten times slower. machine.h comes before it.

#define KILN_EMULATOR
#define __device__
#define __global__ __attribute__((unused))
#define __forceinline__ inline
#define __grid_constant__
#define __launch_bounds__(...)
#define memcpy __builtin_memcpy
#define OFFSET_OF __builtin_offsetof

static machine *emulated;

struct Extent {
    unsigned x;
};
#define threadIdx (Extent{emulated->thread})
#define blockIdx (Extent{emulated->block})
#define blockDim (Extent{emulated->threads})
#define gridDim (Extent{emulated->blocks})

#define UNARY(name)                                                                                \
    inline float name(float x) { return __builtin_##name##f(x); }                                  \
    inline double name(double x) { return __builtin_##name(x); }
#define BINARY(name)                                                                               \
    inline float name(float x, float y) { return __builtin_##name##f(x, y); }                      \
    inline double name(double x, double y) { return __builtin_##name(x, y); }

// clang-format off
UNARY(fabs) UNARY(sqrt) UNARY(exp) UNARY(exp2) UNARY(expm1) UNARY(log) UNARY(log2) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(tanh) UNARY(erf) UNARY(erfc)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh)
UNARY(log10) UNARY(lgamma)
UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
BINARY(pow) BINARY(atan2) BINARY(fmod) BINARY(hypot) BINARY(copysign)
inline double frexp(double x, int *e) { return __builtin_frexp(x, e); }
inline double ldexp(double x, int e) { return __builtin_ldexp(x, e); }
inline float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
inline double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }
// clang-format on

template <class T> inline T cbrt(T x) { return T(__builtin_cbrtl(x)); }
template <class T> inline T rsqrt(T x) { return T(1 / __builtin_sqrtl(x)); }

// By bisection on the logarithm, so that it shares nothing with the reference.
template <class T> inline T erfinv(T x) {
    const long double size = fabs(x);
    if (!(size > 0 && size < 1)) return size == 0 ? x : size == 1 ? x / 0 : __builtin_nan("");
    long double low = size / 2, high = 7;
    for (int step = 0; step < 75; step++) {
        const long double y = __builtin_sqrtl(low * high);
        const bool below = size < 0.5 ? __builtin_erfl(y) < size : __builtin_erfcl(y) > 1 - size;
        (below ? low : high) = y;
    }
    return copysign(T(low), x);
}

// As on the GPU, a NaN loses and +0 is above -0.
template <class T> inline T fmax(T a, T b) {
    return a != a || a < b || (a == b && __builtin_signbit(a)) ? b : a;
}
template <class T> inline T fmin(T a, T b) { return -fmax(-a, -b); }

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(unsigned bits) { return bits ? 1 + __popc(bits & (bits - 1)) : 0; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return ((unsigned long long)high << 32 | low) >> (shift & 31);
}

inline void __syncwarp() { emulated->barrier(SCOPE_WARP); }
inline void __syncthreads() { emulated->barrier(SCOPE_BLOCK); }

inline int __syncthreads_count(int holds) {
    static int counts[16]; // for each block of a cluster
    int &own = counts[emulated->block % emulated->cluster];
    __syncthreads();
    own = 0;
    __syncthreads();
    own += holds != 0;
    __syncthreads();
    return own;
}
inline int __syncthreads_or(int holds) { return __syncthreads_count(holds) > 0; }

// Rounds alternate, so that a lane may offer its next value before all have read this one.
template <class T> inline T __shfl_sync(unsigned, T value, int source, int width = WARP_LANES) {
    const unsigned lane = emulated->thread % WARP_LANES;
    unsigned long long *lanes = emulated->lanes + WARP_LANES * (++*emulated->round % 2);
    memcpy(&lanes[lane], &value, sizeof value);
    emulated->barrier(SCOPE_WARP);
    memcpy(&value, &lanes[lane / width * width + source], sizeof value);
    return value;
}
template <class T> inline T __shfl_xor_sync(unsigned all, T value, int mask) {
    return __shfl_sync(all, value, emulated->thread % WARP_LANES ^ mask);
}

inline unsigned __ballot_sync(unsigned all, bool holds) {
    __shfl_sync(all, (unsigned long long)holds, 0);
    const unsigned long long *lanes = emulated->lanes + WARP_LANES * (*emulated->round % 2);
    unsigned votes = 0;
    for (int lane = 0; lane < WARP_LANES; lane++) votes |= unsigned(lanes[lane]) << lane;
    return votes;
}

template <class Join> unsigned reduce_lanes(unsigned all, unsigned own, Join join) {
    __shfl_sync(all, (unsigned long long)own, 0);
    const unsigned long long *lanes = emulated->lanes + WARP_LANES * (*emulated->round % 2);
    unsigned joined = unsigned(lanes[0]);
    for (int lane = 1; lane < WARP_LANES; lane++) joined = join(joined, unsigned(lanes[lane]));
    return joined;
}
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline unsigned __reduce_add_sync(unsigned all, unsigned own) {
    return reduce_lanes(all, own, [](unsigned a, unsigned b) { return a + b; });
}
inline unsigned __reduce_min_sync(unsigned all, unsigned own) {
    return reduce_lanes(all, own, [](unsigned a, unsigned b) { return a < b ? a : b; });
}
inline unsigned __reduce_max_sync(unsigned all, unsigned own) {
    return reduce_lanes(all, own, [](unsigned a, unsigned b) { return a > b ? a : b; });
}

// The primitives. The source defines Bits after this, so they take any type of the right size.

inline void pdl_wait() { emulated->own->waited = 1; }
inline void pdl_launch_dependents() {}
inline void pdl_overlap() { emulated->own->overlaps = 1; }
inline void end_loads() {}
inline void prefetch_l2(const void *) {}
inline char *shared_memory() { return emulated->shared; }

inline unsigned shared_address(const void *pointer) { return (char *)pointer - emulated->shared; }
inline int uniform(int value) { return value; }

template <int BYTES> struct Loaded {
    char bytes[BYTES];
    template <class T> operator T() const {
        static_assert(sizeof(T) == BYTES, "a load keeps its size");
        T value;
        memcpy(&value, bytes, BYTES);
        return value;
    }
};

template <int BYTES, bool ONCE = false> inline Loaded<BYTES> load_bits(const void *from) {
    static_assert(BYTES <= 16, "no load is wider");
    Loaded<BYTES> value = {};
    if (emulated->allows(from, BYTES, false)) memcpy(value.bytes, from, BYTES);
    return value;
}

inline Loaded<16> load_streamed(const void *from) { return load_bits<16>(from); }

// Any value must do.
inline unsigned load_guess(const void *) { return emulated->block % 5 - 1; }

template <int BYTES, class T> inline void store_bits(void *to, const T &value) {
    static_assert(sizeof value == BYTES, "a store keeps its size");
    if (emulated->allows(to, BYTES, true)) memcpy(to, &value, BYTES);
}

// templates/device/atomic.cu. One fiber runs at a time, so nothing comes between a read and a
// write.
template <class T, class Change> inline T exchange(T *to, const Change &change) {
    if (!emulated->allows(to, sizeof *to, true)) return 0;
    const T before = *to;
    *to = change(before);
    return before;
}
template <class T> inline T atomic_add(T *to, T value) {
    return exchange(to, [&](T before) { return before + value; });
}
template <class T> inline T atomic_max(T *to, T value) {
    return exchange(to, [&](T before) { return before > value ? before : value; });
}
template <class T> inline T atomic_add_shared(T *to, T value) { return (*to += value) - value; }
inline unsigned atomic_add_acq_rel(unsigned *to, unsigned value) { return atomic_add(to, value); }

// templates/device/flags.cu. Blocks run one after another, so whatever is awaited must be there.
template <class T> inline void publish_word(T *to, T word) { store_bits<sizeof word>(to, word); }
template <class T> inline T peek_word(const T *from) { return load_bits<sizeof(T)>(from); }
template <class T> inline T await_word(const T *from, T least = 1) {
    const T word = peek_word(from);
    if (word < least) emulated->fail("waits for a word that no earlier block has written");
    return word;
}
inline void await_count(const unsigned *counter, unsigned count) {
    if (unsigned(load_bits<4>(counter)) != count)
        emulated->fail("waits for a count that earlier blocks do not reach");
}

inline float f16_to_f32(unsigned short bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    const float magnitude = exponent == 31  ? (fraction ? __builtin_nanf("") : __builtin_inff())
                            : exponent == 0 ? fraction * 0x1p-24f
                                            : (1024 + fraction) * 0x1p-25f * (1 << exponent);
    return bits >> 15 ? -magnitude : magnitude;
}

// By searching the halves, which are in order, so that it shares nothing with the reference.
inline unsigned nearest_f16(float value) {
    if (value != value) return 0x7fff;
    const double magnitude = fabs(value);
    unsigned below = 0;
    for (unsigned bit = 0x4000; bit; bit /= 2)
        if ((below | bit) < 0x7c00 && f16_to_f32(below | bit) <= magnitude) below |= bit;
    const double next = below == 0x7bff ? 65536 : f16_to_f32(below + 1);
    const double middle = (f16_to_f32(below) + next) / 2;
    const bool up = magnitude > middle || (magnitude == middle && below % 2);
    return (below + up) | (__builtin_signbit(value) ? 0x8000 : 0);
}

inline unsigned pack_f16(float low, float high) {
    return nearest_f16(low) | nearest_f16(high) << 16;
}

inline int cvt_rzi_s32(float x) {
    return x != x ? 0 : x >= 0x1p31f ? 0x7fffffff : x < -0x1p31f ? -0x7fffffff - 1 : int(x);
}

inline float ex2_approx(float x) { return x < -126 ? 0 : exp2(x); }
inline float reciprocal(float x) { return 1 / x; }
inline float quotient(float a, float b) { return a * (1 / b); }

// bf16 and NaN-keeping maxima take the templates' own software forms, which sm_75 runs.
#define __CUDA_ARCH__ 750
