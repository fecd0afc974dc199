// From a block's values to its scale, and from values and a scale to codes. All of it is in f32.
typedef Stored<OUT> Code;    // u8 stands for u4, two to a byte
typedef Stored<SCALE> Scale; // u8 stands for e8m0
constexpr bool PACKED = same<Code, u8>;
constexpr int ENDS = PACKED ? 2 : 1;

// The largest magnitude; for u4, how far the values reach above 0 and below it. No end is negative,
// so their bits are in the same order as they are, with NaN above all.
struct Range {
    f32 ends[ENDS];

    static DEVICE Range identity() { return {}; }
    DEVICE f32 magnitude() const { return PACKED ? maximum(ends[0], ends[ENDS - 1]) : ends[0]; }
};

DEVICE Range merge(Range a, const Range &b) {
#pragma unroll
    for (int end = 0; end < ENDS; end++) a.ends[end] = maximum(a.ends[end], b.ends[end]);
    return a;
}

template <int N> DEVICE Range range_of(const Vector<f32, N> &values) {
    Range range = {{PACKED ? 0 : fabs(values.at[0])}};
#pragma unroll
    for (int lane = !PACKED; lane < N; lane++) {
        const f32 value = values.at[lane];
        range.ends[0] = maximum(range.ends[0], PACKED ? value : fabs(value));
        if constexpr (PACKED) range.ends[ENDS - 1] = maximum(range.ends[ENDS - 1], -value);
    }
    return range;
}

// The steps of an IEEE division that follow the reciprocal. The quotient is rounded correctly if
// the remainder is exact. That has its sign turned, which keeps the sign of a zero.
DEVICE f32 divided(f32 value, f32 divisor, f32 inverse) {
    const f32 estimate = value * inverse;
    return fma(-fma(estimate, divisor, -value), inverse, estimate);
}

// Never 0, and NaN for a range that is not finite. e8m0 rounds up, and the others to nearest.
template <class T> DEVICE T scale_for(const Range &range) {
    constexpr f32 STEPS = same<Code, f8_e4m3>   ? 448
                          : same<Code, f8_e5m2> ? 57344
                          : PACKED              ? 15
                                                : 127;
    constexpr f32 LEAST = same<T, f16> ? 0x1p-24f : same<T, f8_e4m3> ? 0x1p-9f : 0x1p-126f;
    f32 exact = divided(range.ends[0], STEPS, 1 / STEPS);
    if constexpr (PACKED) {
        const bool large = range.magnitude() > 1; // halves keep the sum of the ends finite
        const f32 part = large ? 0.5f : 1;
        exact = divided(part * range.ends[0] + part * range.ends[ENDS - 1], STEPS, 1 / STEPS) *
                (large ? 2 : 1);
    }
    // The remainder has made NaN of an infinity.
    const f32 bounded = maximum(same<T, f16> ? minimum(exact, 65504.0f) : exact, LEAST);
    if constexpr (same<T, u8>)
        return bounded == bounded ? u8((bit_cast<u32>(bounded) + 0x7fffff) >> 23) : u8(0xff);
    else
        return convert<T>(bounded);
}

// A sum with this number is rounded to a whole one, which its low bits then hold.
constexpr f32 ROUNDER = 0x1.8p23f;

// Values that come from a row's reductions depend on the order of its sums, and so have no ties to
// get right. They are multiplied by the inverse of a scale that was made for them.
constexpr bool EXACT = REDUCTIONS == 0 || STAGE == STAGE_STATIC;

// N codes, as the registers that hold them.
template <int N> using CodeBits = Bits<N / ENDS>;

// Encodes values with one scale. With EXACT, a code is that of the correctly rounded quotient.
struct Encoder {
    // Between this and its inverse, neither a quotient nor its remainder overflows, and a remainder
    // underflows only for a quotient whose code is 0.
    static constexpr f32 ORDINARY = 0x1p60f;

    f32 scale, inverse, zero;
    bool ordinary;

    DEVICE Encoder(f32 divisor, f32 zero_point)
        : scale(divisor), inverse(EXACT ? 1 / divisor : reciprocal(divisor)), zero(zero_point),
          ordinary(EXACT ? divisor > 1 / ORDINARY && divisor < ORDINARY
                         : is_fp8<Code> || divisor == divisor) {}

    // For values that the scale was not made for.
    DEVICE Encoder within(const Range &range) const {
        Encoder bounded = *this;
        bounded.ordinary &= range.magnitude() < ORDINARY;
        return bounded;
    }

    DEVICE f32 any_quotient(f32 value) const {
        const f32 quotient = EXACT ? value / scale : scale;
        return is_fp8<Code> || quotient == quotient ? quotient : 0;
    }

    template <int N> DEVICE Vector<f32, N> quotients(Vector<f32, N> values) const {
        if (ordinary) {
#pragma unroll
            for (f32 &value : values.at)
                value = EXACT ? divided(value, scale, inverse) : value * inverse;
        } else {
#pragma unroll
            for (f32 &value : values.at) value = any_quotient(value);
        }
        return values;
    }

    // The code is in the low bits.
    DEVICE u32 whole_code(f32 quotient) const {
        const f32 rounded = PACKED ? quotient + ROUNDER + zero : quotient + ROUNDER;
        return bit_cast<u32>(
            fmin(fmax(rounded, ROUNDER + (PACKED ? 0 : -128)), ROUNDER + (PACKED ? 15 : 127)));
    }

    template <int N> DEVICE CodeBits<N> codes(const Vector<f32, N> &values) const {
        const Vector<f32, N> scaled = quotients(values);
        if constexpr (is_fp8<Code> && N >= 4) {
            // Through bytes, the compiler would take each pair apart and join it again.
            CodeBits<N> words;
#pragma unroll
            for (int i = 0; i < N; i += 4)
                words.at[i / 4] = pack_fp8(Code(), scaled.at[i], scaled.at[i + 1]) |
                                  u32(pack_fp8(Code(), scaled.at[i + 2], scaled.at[i + 3])) << 16;
            return words;
        } else if constexpr (is_fp8<Code>) {
            return bit_cast<CodeBits<N>>(convert_all<Code>(scaled));
        } else {
            Vector<u8, N / ENDS> bytes;
#pragma unroll
            for (int i = 0; i < N / ENDS; i++) {
                const u32 high = PACKED ? whole_code(scaled.at[ENDS * i + ENDS - 1]) : 0;
                bytes.at[i] = u8(whole_code(scaled.at[ENDS * i]) + 16 * high);
            }
            return bit_cast<CodeBits<N>>(bytes);
        }
    }
};

// What a block stores, and how its values become codes.
struct Scaling {
    Scale stored[ENDS]; // the scale, and u4's zero point
    Encoder encoder;

    DEVICE Scaling(const Range &range) : Scaling(range, scale_for<Scale>(range)) {}

    // Any divisor suits a block of zeros, and 1 is an ordinary one.
    DEVICE Scaling(const Range &range, Scale scale)
        : stored{scale}, encoder(EXACT && range.magnitude() == 0 ? 1 : scale_value(scale), 0) {
        if constexpr (PACKED) {
            const f32 quotient = encoder.quotients(Vector<f32, 1>{{range.ends[ENDS - 1]}}).at[0];
            encoder.zero = bit_cast<f32>(encoder.whole_code(quotient)) - ROUNDER;
            stored[ENDS - 1] = convert<Scale>(encoder.zero);
        }
    }
};
