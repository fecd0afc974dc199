// Inline PTX for every architecture. The kernel emulator defines KILN_EMULATOR, and these functions
// for the host.
#include "device/types.cu"

#ifndef KILN_EMULATOR

// Programmatic dependent launch (PDL): from sm_90 on, a kernel's blocks may start while the grid
// before it drains. pdl_wait returns once that grid has ended and its writes are visible.
DEVICE void pdl_wait() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Lets the next grid's blocks start, once every block of this grid has said so or ended.
DEVICE void pdl_launch_dependents() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// In place of pdl_sync, for a grid that needs nothing from the one before, which itself waited
// before it let this one start. Some thread must still call pdl_wait, for the next grid's sake.
DEVICE void pdl_overlap() {
    asm volatile("fence.acq_rel.gpu;" ::: "memory");
    pdl_launch_dependents();
}

DEVICE char *shared_memory() {
    extern __shared__ __align__(1024) char memory[];
    return memory;
}

DEVICE u32 shared_address(const void *pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// A value that the whole warp shares, said in a way that lets the compiler rely on it.
DEVICE int uniform(int value) { return __shfl_sync(~0u, value, 0); }

// Global memory is reached only through load_bits and store_bits: one access each, in the order
// written. They are coherent, since an output may be an input's memory.
// ONCE says that the bytes will not be read again.
template <int BYTES, bool ONCE = false> DEVICE Bits<BYTES> load_bits(const void *from) {
    Bits<BYTES> v;
    if constexpr (BYTES == 16 && ONCE) {
        asm volatile("ld.global.L1::evict_first.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.at[0]), "=r"(v.at[1]), "=r"(v.at[2]), "=r"(v.at[3])
                     : "l"(from));
    } else if constexpr (BYTES == 16) {
        asm volatile("ld.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(v.at[0]), "=r"(v.at[1]), "=r"(v.at[2]), "=r"(v.at[3])
                     : "l"(from));
    } else if constexpr (BYTES == 8) {
        asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(v.at[0]), "=r"(v.at[1]) : "l"(from));
    } else if constexpr (BYTES == 4) {
        asm volatile("ld.global.u32 %0, [%1];" : "=r"(v.at[0]) : "l"(from));
    } else if constexpr (BYTES == 2) {
        asm volatile("ld.global.u16 %0, [%1];" : "=h"(v) : "l"(from));
    } else {
        u16 byte;
        asm volatile("ld.global.u8 %0, [%1];" : "=h"(byte) : "l"(from));
        v = u8(byte);
    }
    return v;
}

// A vector of a long run that is read once. The L2 cache fetches 256 bytes of the run at a time.
DEVICE Bits<16> load_streamed(const void *from) {
#if __CUDA_ARCH__ >= 800
    Bits<16> v;
    asm volatile("ld.global.L1::evict_first.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(v.at[0]), "=r"(v.at[1]), "=r"(v.at[2]), "=r"(v.at[3])
                 : "l"(from));
    return v;
#else
    return load_bits<16, true>(from);
#endif
}

// A word that the grid before may still be writing, so it may steer only prefetches.
DEVICE u32 load_guess(const void *from) {
    u32 word;
    asm volatile("ld.relaxed.gpu.global.u32 %0, [%1];" : "=r"(word) : "l"(from));
    return word;
}

// Follows a batch of loads. The assembler likes to use the first before it issues the rest, so that
// a thread waits for memory several times. It moves no use up past this loop, which never repeats.
DEVICE void end_loads() {
    asm volatile(
        "{\n\t.reg .pred never;\n\t.reg .u32 bytes;\n"
        "again:\n\tmov.u32 bytes, %dynamic_smem_size;\n\t"
        "setp.eq.u32 never, bytes, -1;\n\t@never membar.cta;\n\t@never bra.uni again;\n}" ::
            : "memory");
}

template <int BYTES> DEVICE void store_bits(void *to, Bits<BYTES> v) {
    if constexpr (BYTES == 16) {
        asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(v.at[0]),
                     "r"(v.at[1]), "r"(v.at[2]), "r"(v.at[3]));
    } else if constexpr (BYTES == 8) {
        asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(to), "r"(v.at[0]), "r"(v.at[1]));
    } else if constexpr (BYTES == 4) {
        asm volatile("st.global.u32 [%0], %1;" ::"l"(to), "r"(v.at[0]));
    } else if constexpr (BYTES == 2) {
        asm volatile("st.global.u16 [%0], %1;" ::"l"(to), "h"(v));
    } else {
        asm volatile("st.global.u8 [%0], %1;" ::"l"(to), "h"(u16(v)));
    }
}

DEVICE void prefetch_l2(const void *at) { asm volatile("prefetch.global.L2 [%0];" ::"l"(at)); }

DEVICE f32 f16_to_f32(u16 bits) {
    f32 value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
}

// It truncates and saturates, and NaN gives 0.
DEVICE i32 cvt_rzi_s32(f32 value) {
    i32 whole;
    asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(whole) : "f"(value));
    return whole;
}

// Two values rounded to nearest, `low` in the low half.
DEVICE u32 pack_f16(f32 low, f32 high) {
    u32 bits;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
#else
    asm("{ .reg .f16 l, h; cvt.rn.f16.f32 l, %2; cvt.rn.f16.f32 h, %1; mov.b32 %0, {l, h}; }"
        : "=r"(bits)
        : "f"(high), "f"(low));
#endif
    return bits;
}

#if __CUDA_ARCH__ >= 800
DEVICE u32 pack_bf16(f32 low, f32 high) {
    u32 bits;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
    return bits;
}

DEVICE f32 maximum(f32 a, f32 b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

DEVICE f32 minimum(f32 a, f32 b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif

// 2^x within two units in the last place; a subnormal result becomes 0.
DEVICE f32 ex2_approx(f32 x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// 1 / x within one unit in the last place, for x and 1 / x both normal.
DEVICE f32 reciprocal(f32 x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

// Within two units in the last place, with no branch; by a constant, one multiplication.
DEVICE f32 quotient(f32 a, f32 b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}

#endif

// Every thread calls this before it touches global memory.
DEVICE void pdl_sync() {
    pdl_wait();
    pdl_launch_dependents();
}
