// From a word of quantised codes to pairs of f16 or bf16, as the tensor cores take them, from sm_80
// on. Every code comes out exactly, infinities and NaN too.
//
// Four 8-bit codes give the pairs (0, 1) and (2, 3). Eight 4-bit codes, counted from the low bits,
// give (0, 4), (1, 5), (2, 6) and (3, 7): the other factor must take its k in that order too.
#include "device/convert.cu"

#ifndef KILN_EMULATOR

// Nibble i of `selector` picks byte i of the result among the eight of `low` and `high`. With 8
// added, it fills the byte with that one's top bit.
DEVICE u32 prmt(u32 low, u32 high, u32 selector) {
    asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selector));
    return low;
}

// (bits & mask) | set. The compiler takes two instructions when both are constants.
DEVICE u32 and_or(u32 bits, u32 mask, u32 set) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(set));
    return bits;
}

// (bits & mask) ^ flipped, likewise.
DEVICE u32 and_xor(u32 bits, u32 mask, u32 flipped) {
    asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(bits) : "r"(mask), "r"(flipped));
    return bits;
}

// The bits of `ones` where `mask` is 1, and elsewhere those of `zeros`.
DEVICE u32 select_bits(u32 ones, u32 zeros, u32 mask) {
    asm("lop3.b32 %0, %0, %1, %2, 0xe4;" : "+r"(ones) : "r"(zeros), "r"(mask));
    return ones;
}

// a * b + c in each half of a word. It keeps subnormals.
template <class Half> DEVICE u32 fma_pair(u32 a, u32 b, u32 c) {
    if constexpr (same<Half, f16>)
        asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    else
        asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

#endif

constexpr u32 BOTH_HALVES = 0x10001, PAIR_SIGNS = 0x8000 * BOTH_HALVES;
template <class Half> constexpr int FRACTION_BITS = same<Half, f16> ? 10 : 7;
template <class Half> constexpr int EXPONENT_BIAS = same<Half, f16> ? 15 : 127;

// 2^EXPONENT in both halves.
template <class Half, int EXPONENT>
constexpr u32 POWER_PAIR = u32(EXPONENT_BIAS<Half> + EXPONENT << FRACTION_BITS<Half>) * BOTH_HALVES;

// The power of two whose last place is 1, so that a small integer is just its low bits.
template <class Half> constexpr u32 INTEGER_PAIR = POWER_PAIR<Half, FRACTION_BITS<Half>>;

// An integer in a Half's low bits is a subnormal, which one multiplication can raise only to its
// value over 2^INTEGER_SHIFT. In bf16 that holds up to 255, where the first normal numbers end.
template <class Half> constexpr int INTEGER_SHIFT = FRACTION_BITS<Half> - 1;

// What decoding adds to such an integer to subtract a whole zero point.
template <class Half> DEVICE u32 zero_addend(f32 zero) {
    const f32 addend = zero * (-1.0f / (1 << INTEGER_SHIFT<Half>));
    return pack<Half>(addend, addend);
}

// Each code less the zero point, over 2^INTEGER_SHIFT.
template <class Half> DEVICE Vector<u32, 4> decode_u4(u32 word, u32 addend) {
    Vector<u32, 4> pairs;
#pragma unroll
    for (int i = 0; i < 4; i++)
        pairs.at[i] = fma_pair<Half>(word >> i / 2 * 8 & (i % 2 ? 0xf0 : 0x0f) * BOTH_HALVES,
                                     i % 2 ? POWER_PAIR<Half, EXPONENT_BIAS<Half> - 4>
                                           : POWER_PAIR<Half, EXPONENT_BIAS<Half>>,
                                     addend);
    return pairs;
}

// The same of the two codes in one byte. Each half gets the byte and keeps one nibble, so the
// high half needs 2^4 less raising.
template <class Half> DEVICE u32 decode_u4_byte(u32 word, u32 byte, u32 addend) {
    return fma_pair<Half>(prmt(word, 0, byte * 0x1111) & 0x00f0000f,
                          POWER_PAIR<Half, EXPONENT_BIAS<Half>> - (4 << 16 + FRACTION_BITS<Half>),
                          addend);
}

// Eight i8 over 2^INTEGER_SHIFT, as the pairs (0, 2), (1, 3), (4, 6) and (5, 7). That order takes
// fewer instructions than decode_words.
template <class Half> DEVICE Vector<u32, 4> decode_i8(u32 first, u32 second) {
    Vector<u32, 4> pairs;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const u32 word = (i < 2 ? first : second) >> i % 2 * 8;
        pairs.at[i] = fma_pair<Half>(and_xor(word, 0xff * BOTH_HALVES, 0x80 * BOTH_HALVES),
                                     POWER_PAIR<Half, EXPONENT_BIAS<Half>>,
                                     PAIR_SIGNS | POWER_PAIR<Half, 7 - INTEGER_SHIFT<Half>>);
    }
    return pairs;
}

// An e2m1's bits, moved to the low end of a Half's exponent, are its value over 2^E2M1_SHIFT.
template <class Half> constexpr int E2M1_SHIFT = EXPONENT_BIAS<Half> - 1;

// Each code times `factor` over 2^E2M1_SHIFT, so by default the code itself.
template <class Half>
DEVICE Vector<u32, 4> decode_e2m1(u32 word, u32 factor = POWER_PAIR<Half, E2M1_SHIFT<Half>>) {
    Vector<u32, 4> pairs;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        u32 bits;
        if constexpr (same<Half, f16>) { // four high bytes at once
            const u32 high = i % 2 ? word : word << 4;
            bits =
                prmt(and_or(high, 0x80808080, high >> 3 & 0x0e0e0e0e), 0, i / 2 ? 0x3414 : 0x2404);
        } else { // two codes of each half get their signs 6 bits further from their other bits
            const u32 apart = i < 2 ? select_bits(word, word << 6, 0x1ff * BOTH_HALVES)
                                    : select_bits(word >> 6, word, 0x1ff * BOTH_HALVES);
            bits = apart << (i < 2 ? 6 - 4 * i : 12 - 4 * i) & 0x81c0 * BOTH_HALVES;
        }
        pairs.at[i] = fma_pair<Half>(bits, factor, PAIR_SIGNS);
    }
    return pairs;
}

// Bytes 2i and 2i + 1 of a word as two i16; and 0xffff for each of them whose top bit is set.
DEVICE u32 sign_extended(u32 word, int i) { return prmt(word, 0, i ? 0xb3a2 : 0x9180); }
DEVICE u32 top_bit_masks(u32 word, int i) { return prmt(word, 0, i ? 0xbbaa : 0x9988); }

template <class Half> DEVICE u32 decode_pair(i8, u32 word, int i) {
    constexpr u32 BASE = INTEGER_PAIR<Half>;
    if constexpr (same<Half, f16>) // 1024 + (code + 128), less 1152
        return fma_pair<f16>(prmt(word ^ 0x80808080, BASE, i ? 0x5352 : 0x5150), POWER_PAIR<f16, 0>,
                             PAIR_SIGNS | BASE | 128 * BOTH_HALVES);
    // 128 + the low seven bits, less 128 or, where the eighth bit doubles that, 256.
    const u32 codes = sign_extended(word, i);
    return fma_pair<bf16>(and_or(codes, 0x7f * BOTH_HALVES, BASE), POWER_PAIR<bf16, 0>,
                          and_or(codes, 0x80 * BOTH_HALVES, PAIR_SIGNS | BASE));
}

template <class Half> DEVICE u32 decode_pair(f8_e4m3, u32 word, int i) {
#if __CUDA_ARCH__ >= 900 ||                                                                        \
    (__CUDA_ARCH__ == 890 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201)
    u16 parts[2];
    asm("mov.b32 {%0, %1}, %2;" : "=h"(parts[0]), "=h"(parts[1]) : "r"(word));
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(word) : "h"(parts[i]));
    if constexpr (same<Half, f16>) return word;
    asm("mov.b32 {%0, %1}, %2;" : "=h"(parts[0]), "=h"(parts[1]) : "r"(word));
    return prmt(bit_cast<u32>(f16_to_f32(parts[0])), bit_cast<u32>(f16_to_f32(parts[1])), 0x7632);
#else
    constexpr int SHIFT = FRACTION_BITS<Half> - 3;
    const u32 bits = sign_extended(word, i) << SHIFT & (0x8000 | 0x7f << SHIFT) * BOTH_HALVES;
    const u32 nan = top_bit_masks((word & 0x7f7f7f7f) + 0x01010101, i);
    return fma_pair<Half>(bits, POWER_PAIR<Half, EXPONENT_BIAS<Half> - 7>, nan);
#endif
}

template <class Half> DEVICE u32 decode_pair(f8_e5m2, u32 word, int i) {
    if constexpr (same<Half, f16>) return prmt(word, 0, i ? 0x3424 : 0x1404);
    const u32 bits = sign_extended(word, i) << 5 & 0x8fe0 * BOTH_HALVES;
    const u32 not_finite = top_bit_masks((word & 0x7c7c7c7c) + 0x04040404, i);
    return fma_pair<bf16>(and_or(not_finite, 0x7000 * BOTH_HALVES, bits),
                          POWER_PAIR<bf16, 127 - 15>, PAIR_SIGNS);
}

// Code is i8, f8_e4m3 or f8_e5m2.
template <class Half, class Code> DEVICE Vector<u32, 2> decode_bytes(u32 word) {
    return {{decode_pair<Half>(Code(), word, 0), decode_pair<Half>(Code(), word, 1)}};
}

template <class Half, class Code> DEVICE Vector<u32, 4> decode_words(u32 first, u32 second) {
    return {{decode_pair<Half>(Code(), first, 0), decode_pair<Half>(Code(), first, 1),
             decode_pair<Half>(Code(), second, 0), decode_pair<Half>(Code(), second, 1)}};
}
