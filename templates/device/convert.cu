// Conversions between element types. Those of fp8 need device/fp8.cu too.
#include "device/ptx.cu"

#if __CUDA_ARCH__ < 800
DEVICE u32 round_to_bf16(f32 value) {
    const u32 bits = bit_cast<u32>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

DEVICE u32 pack_bf16(f32 low, f32 high) { return round_to_bf16(low) | round_to_bf16(high) << 16; }
#endif

// Rounds to odd, after which rounding to a narrower type gives what rounding directly would.
DEVICE f32 towards_half(f64 value) {
    const f32 nearest = f32(value);
    if (f64(nearest) == value) return nearest;
    return bit_cast<f32>((bit_cast<u32>(nearest) - (fabs(f64(nearest)) > fabs(value))) | 1);
}
DEVICE f32 towards_half(f32 value) { return value; }

template <class Half, class Real> DEVICE u32 pack(Real low, Real high) {
    if constexpr (same<Half, f16>)
        return pack_f16(towards_half(low), towards_half(high));
    else
        return pack_bf16(towards_half(low), towards_half(high));
}

template <class To, class From> DEVICE To saturate_to(From value) {
    constexpr bool is_signed = To(-1) < To(0);
    constexpr i64 highest = i64(~0ull >> (64 - 8 * sizeof(To) + is_signed));
    constexpr i64 lowest = is_signed ? -highest - 1 : 0;
    if constexpr (same<From, f32> && highest <= 0x7fffffff) {
        const i32 whole = cvt_rzi_s32(value), raised = whole < i32(lowest) ? i32(lowest) : whole;
        return To(raised > i32(highest) ? i32(highest) : raised);
    }
    if (value != value) return 0;
    return value <= From(lowest) ? To(lowest) : value >= From(highest) ? To(highest) : To(value);
}

// To a floating type it rounds to nearest, once, and to fp8 it saturates. To an integer type it
// truncates and saturates, and NaN gives 0.
template <class To, class From> DEVICE To convert(From value) {
    if constexpr (same<To, From>)
        return value;
    else if constexpr (same<From, f16>)
        return convert<To>(f16_to_f32(value.bits));
    else if constexpr (same<From, bf16>)
        return convert<To>(bit_cast<f32>(u32(value.bits) << 16));
    else if constexpr (is_half<To>)
        return To{u16(pack<To>(value, value))};
    else if constexpr (is_fp8<From>)
        return convert<To>(unpack_fp8(value, value.bits, 0));
    else if constexpr (is_fp8<To>)
        return To{u8(pack_fp8(To(), towards_half(value), 0.0f))};
    else if constexpr (is_floating<To> || (!is_floating<From> && same<To, i64>))
        return To(value);
    else
        return saturate_to<To>(value);
}

// Cutting a bf16 from its word takes one instruction, where picking it out first takes two.
template <class To, class From, int N>
DEVICE To convert_lane(const Vector<From, N> &from, int lane) {
    if constexpr (same<From, bf16> && N > 1) {
        const u32 pair = bit_cast<Vector<u32, N / 2>>(from).at[lane / 2];
        return convert<To>(bit_cast<f32>(lane % 2 ? pair & 0xffff0000 : pair << 16));
    } else if constexpr (N > 1 && is_fp8<From>) {
        const u16 pair = bit_cast<Vector<u16, N / 2>>(from).at[lane / 2];
        return convert<To>(unpack_fp8(From(), pair, lane % 2));
    } else {
        return convert<To>(from.at[lane]);
    }
}

template <class To, class From, int N>
DEVICE Vector<To, N> convert_all(const Vector<From, N> &from) {
    if constexpr (is_half<To> && !is_half<From> && N > 1) {
        Vector<u32, N / 2> pairs;
#pragma unroll
        for (int i = 0; i < N / 2; i++) pairs.at[i] = pack<To>(from.at[2 * i], from.at[2 * i + 1]);
        return bit_cast<Vector<To, N>>(pairs);
    } else if constexpr (N > 1 && is_fp8<To> && !is_fp8<From>) {
        Vector<u16, N / 2> pairs;
#pragma unroll
        for (int i = 0; i < N / 2; i++)
            pairs.at[i] =
                pack_fp8(To(), towards_half(from.at[2 * i]), towards_half(from.at[2 * i + 1]));
        return bit_cast<Vector<To, N>>(pairs);
    } else {
        Vector<To, N> to;
#pragma unroll
        for (int i = 0; i < N; i++) to.at[i] = convert<To>(from.at[i]);
        return to;
    }
}

// An element of a scale, where u8 stands for e8m0: 2^(code - 127), and NaN for 255.
template <class T> DEVICE f32 scale_value(T stored) {
    if constexpr (same<T, u8>)
        return bit_cast<f32>(u32(stored) << 23 | u32(u8(stored + 1) < 2) << 22);
    else
        return convert<f32>(stored);
}
