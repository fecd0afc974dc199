// For mixed_wgmma.cu: from B's codes and scales in a stage to wgmma's register operand, exactly.
//
// wgmma reads A from shared memory with k in its natural order. So lane t of a quad needs values 2t
// and 2t + 1 of every eight, which are one byte or two of the codes. The quad's lanes all load the
// same bytes, and each picks its own.
#include "device/decode.cu"
#include "matmul/mixed_loader.cu"
#include "matmul/quantized_wgmma_params.h"
#include "matmul/scale_loader.cu"

constexpr int FORMAT = Quantized<B>::FORMAT;
constexpr bool INTEGER_CODES = FORMAT == FORMAT_U4 || FORMAT == FORMAT_I8;
constexpr bool E8M0_PRESCALED = PRESCALED && same<Stored<Quantized<B>::SCALE>, u8>;

// A decoded value is too small by 2^DECODED_SHIFT, and the finished sums make up for that.
// - An e4m3 scale also undoes the E2M1_SHIFT, and 448 then fits only over 2^7.
// - An e2m1 is below 2^3, so this keeps its product with any e8m0 within bf16.
constexpr int DECODED_SHIFT = INTEGER_CODES    ? INTEGER_SHIFT<Half>
                              : E8M0_PRESCALED ? 3
                              : PRESCALED      ? 7
                                               : 0;

// What decoding adds to an integer code to subtract a whole zero point. It has added 128 to an i8.
DEVICE u32 own_addend(int zero) {
    return zero_addend<Half>(zero + (FORMAT == FORMAT_I8 ? 128 : 0));
}

// A k-block's inner scales. An element is decoded * scale + offset.
struct alignas(8) StageScales {
    enum { SCALES, ZEROS, OFFSETS = ZEROS + HAS_ZEROS, TABLES = OFFSETS + HAS_OFFSETS };

    u32 tables[TABLES][GROUPS][TILE_N + MIXED_GROUP_PADDING];
    u32 any_offset; // is not 0

    // The words of rows `row` and `row` + 1.
    template <class T> DEVICE Vector<T, 2> pair(int table, int group, int row) const {
        const Vector<u32, 2> words = *(const Vector<u32, 2> *)&tables[table][group][row];
        return {{bit_cast<T>(words.at[0]), bit_cast<T>(words.at[1])}};
    }

    template <class Loader> DEVICE void fill(Loader &from, int k) {
        [[maybe_unused]] bool seen = false;
        from.finish(k, [&](int group, int row, GroupScales own) {
            constexpr u32 RAISED = 127 + E2M1_SHIFT<Half> - DECODED_SHIFT << 23;
            const f32 factor = E8M0_PRESCALED ? own.scale : own.scale * bit_cast<f32>(RAISED);
            tables[SCALES][group][row] =
                PRESCALED ? pack<Half>(factor, factor) : bit_cast<u32>(own.scale);
            const int whole = whole_zero(FORMAT, own.zero);
            if constexpr (HAS_ZEROS) tables[ZEROS][group][row] = own_addend(whole);
            if constexpr (HAS_OFFSETS) {
                const f32 offset = fma(f32(whole) - own.zero, own.scale, own.offset);
                tables[OFFSETS][group][row] = bit_cast<u32>(offset);
                seen |= offset != 0;
            }
        });
        if constexpr (HAS_OFFSETS) {
            const u32 lanes = __ballot_sync(~0u, seen);
            if (threadIdx.x % WARP_THREADS == 0) any_offset = lanes;
        }
    }
};

// A lane's pair of the eight values whose codes start at `words`. `given` is the own_addend of
// integers, and with PRESCALED the scale.
template <int FORMAT> DEVICE u32 decode_own_pair(const u32 *words, u32 given) {
    constexpr u32 RAISE = POWER_PAIR<Half, EXPONENT_BIAS<Half>>;
    const u32 t = threadIdx.x % 4;
    if constexpr (FORMAT == FORMAT_U4) {
        return decode_u4_byte<Half>(words[0], t, given);
    } else if constexpr (FORMAT == FORMAT_I8) {
        const u32 bytes = prmt(words[0], words[1], t * 0x202 + 0x100) & 0xff * BOTH_HALVES;
        return fma_pair<Half>(bytes ^ 0x80 * BOTH_HALVES, RAISE, given);
    } else if constexpr (FORMAT == FORMAT_E2M1) {
        const u32 spread = prmt(words[0], 0, 0x4440 + t) * 0x1001; // to nibbles 0 and 4
        if constexpr (E8M0_PRESCALED)
            return fma_pair<Half>(
                decode_e2m1<Half>(spread, POWER_PAIR<Half, E2M1_SHIFT<Half> - DECODED_SHIFT>).at[0],
                given, PAIR_SIGNS);
        return (PRESCALED ? decode_e2m1<Half>(spread, given) : decode_e2m1<Half>(spread)).at[0];
    } else {
        typedef Either<FORMAT == FORMAT_E4M3, f8_e4m3, f8_e5m2> Code;
        const u32 bytes = prmt(words[0], words[1], t * 0x22 + 0x10);
        if constexpr (same<Half, f16>) return decode_pair<Half>(Code(), bytes, 0);
        return pack<Half>(unpack_fp8(Code(), u16(bytes), 0), unpack_fp8(Code(), u16(bytes), 1));
    }
}

// The fragments of STEPS wgmmas, from `k` of the k-block on. Rows `row` and `row` + 1 of B stand
// for wgmma's rows g and g + 8.
template <int STEPS>
DEVICE void decode_fragments(const Stage &stage, const StageScales &scales, int row, int k,
                             Fragment (&fragments)[STEPS]) {
    constexpr int STEP_K = MMA_K_BYTES / sizeof(Half), STEP_WORDS = STEP_K * CODE_BITS<B> / 32;
    constexpr int LOAD_WORDS = STEPS * STEP_WORDS < 4 ? STEPS * STEP_WORDS : 4;
    typedef Vector<u32, LOAD_WORDS> Words;
    Words rows[2];
    Vector<u32, 2> given = splat<2>(own_addend(whole_zero(FORMAT, Quantized<B>::ZERO_POINT)));
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        const int own_k = k + step * STEP_K, word = step * STEP_WORDS % LOAD_WORDS;
        if constexpr (PRESCALED || HAS_ZEROS)
            if (step == 0 || own_k % GROUP_K == 0)
                given = scales.pair<u32>(PRESCALED ? StageScales::SCALES : StageScales::ZEROS,
                                         own_k / GROUP_K, row);
#pragma unroll
        for (int half = 0; half < 2; half++) {
            if (word == 0)
                rows[half] =
                    *(const Words *)(stage.b + code_offset(row + half, own_k * CODE_BITS<B> / 8));
#pragma unroll
            for (int late = 0; late < 2; late++)
                fragments[step].at[half + 2 * late] = decode_own_pair<FORMAT>(
                    rows[half].at + word + late * STEP_WORDS / 2, given.at[half]);
        }
    }
#pragma unroll
    for (Fragment &each : fragments) fence_operands(each.at);
}
