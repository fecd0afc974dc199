// How a kernel finds and reads the scales, zero points and offsets of its quantised factors.
//
// Only the inner ones are here, which a main loop applies: an element is
// (code - zero) * scale + offset. epilogue.cu multiplies the sums by the outer scales.
#include "matmul/problem.cu"

template <int FORMAT_, int ROWS, int K, int SCALE_, int ZERO_, int OFFSET_> struct Quantization {
    static constexpr int FORMAT = FORMAT_;
    static constexpr int BLOCK_ROWS = ROWS, BLOCK_K = K; // that share a scale; 0 is all
    // The numbers of its inner tensors, or 0. With no tensor ZERO, the zero is ZERO_POINT.
    static constexpr int SCALE = SCALE_, ZERO = ZERO_, OFFSET = OFFSET_;
};
template <int I> struct Quantized;

#pragma slot quantization

template <int I> constexpr bool is_quantized = Quantized<I>::FORMAT != FORMAT_PLAIN;
template <int I>
constexpr int CODE_BITS = Quantized<I>::FORMAT == FORMAT_U4 || Quantized<I>::FORMAT == FORMAT_E2M1
                              ? 4
                              : 8 * sizeof(Stored<I>);

// The number of the block that holds this k.
template <int I> DEVICE Index block_at(Index k) {
    if constexpr (Quantized<I>::BLOCK_K == 0)
        return 0;
    else
        return Either<WIDE, u64, u32>(k) / Quantized<I>::BLOCK_K;
}

// One row of the inner tensor T, whose layout already counts rows in blocks. With a T of 0 there is
// no tensor, and `at` gives `absent`.
template <int T> struct CompanionRow {
    const Stored<T> *row;

    DEVICE void point(const Parameters &p, Index batch, Index index) {
        if constexpr (T != 0)
            row = data<T>(p.arguments) + batch_offset<T>(p, batch) + row_offset<T>(p, index);
    }

    static DEVICE void prefetch(const Parameters &p, Index batch, Index index, Index block) {
        CompanionRow own;
        own.point(p, batch, index);
        if constexpr (T != 0) prefetch_l2(own.row + block * p.matrices[T].columns.stride);
    }

    DEVICE f32 at(const Parameters &p, Index block, f32 absent) const {
        if constexpr (T == 0)
            return absent;
        else
            return scale_value(load_one(row + block * p.matrices[T].columns.stride));
    }
};

// The value of code `which` among those in `word`, counted from its low bits.
template <int I> DEVICE f32 code_value(u32 word, int which) {
    const u32 code = word >> which * CODE_BITS<I> & ((1 << CODE_BITS<I>)-1);
    if constexpr (Quantized<I>::FORMAT == FORMAT_U4)
        return f32(code);
    else if constexpr (Quantized<I>::FORMAT == FORMAT_E2M1) // as an f16 whose bias is 14 more
        return f16_to_f32(u16((code & 8) << 12 | (code & 7) << 9)) * 0x1p14f;
    else
        return convert<f32>(bit_cast<Stored<I>>(u8(code)));
}
