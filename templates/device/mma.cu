// Inline PTX for the tensor cores of sm_80 and later, and the copies that feed them.
#include "device/params.h"
#include "device/ptx.cu"

// Operands wait in shared memory in lines of 128 bytes. Each line's 16-byte chunks are permuted by
// its number, so that the same chunk of eight lines covers all banks. TMA of sm_90
// writes this layout too.
DEVICE int swizzled(int line, int chunk) { return line * LINE_BYTES + (chunk ^ line & 7) * 16; }

typedef Vector<u32, 4> Fragment;

#ifndef KILN_EMULATOR

// Copies 16 bytes; or writes zeros, and reads nothing.
DEVICE void cp_async(void *to, const void *from, bool inside) {
    asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0;\n\t"
                 "cp.async.cg.shared.global [%0], [%1], 16, outside; }" ::"r"(shared_address(to)),
                 "l"(from), "r"(u32(inside))
                 : "memory");
}
// The same, through the L1 cache.
DEVICE void cp_async_cached(void *to, const void *from, bool inside) {
    asm volatile("{ .reg .pred outside; setp.eq.u32 outside, %2, 0;\n\t"
                 "cp.async.ca.shared.global [%0], [%1], 16, outside; }" ::"r"(shared_address(to)),
                 "l"(from), "r"(u32(inside))
                 : "memory");
}
// Copies the first 0 to 4 bytes of an aligned word, and writes zeros for the rest. Unless that is
// 0, the whole word must lie in the tensor.
DEVICE void cp_async_word(void *to, const void *from, u32 bytes) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes)
                 : "memory");
}
DEVICE void cp_async_commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void cp_async_wait() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

// A hint that brings whole vectors to the L2 cache, and reads no value. Before sm_90 it does
// nothing.
DEVICE void prefetch_bulk_l2(const void *at, u32 bytes) {
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(at), "r"(bytes));
#endif
}

// Lane l names row l % 8 of matrix l / 8, and gets word l % 4 of row l / 4 of each matrix. The
// lane's own part of the address comes apart, so that the rest folds into the instruction.
template <bool TRANSPOSED> DEVICE Fragment ldmatrix_x4(const char *common, int own) {
    const u32 row = shared_address(shared_memory()) + own + u32(common - shared_memory());
    Fragment f;
    if constexpr (TRANSPOSED)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                     : "r"(row)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                     : "r"(row)
                     : "memory");
    return f;
}

// The same, not transposed, from a whole address.
DEVICE Fragment ldmatrix_x4(const char *row) {
    Fragment f;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(f.at[0]), "=r"(f.at[1]), "=r"(f.at[2]), "=r"(f.at[3])
                 : "r"(shared_address(row))
                 : "memory");
    return f;
}

// The value, in a way that keeps the compiler from working it out again at each use.
DEVICE u32 held(u32 value) {
    asm volatile("mov.b32 %0, %0;" : "+r"(value));
    return value;
}
template <class T> DEVICE const T *held(const T *global) {
    asm volatile("mov.b64 %0, %0;" : "+l"(global));
    return global;
}

// As shared_memory, but in a register. From sm_90 on that address depends on the block's place in
// its cluster, and the compiler would work it out again at each use.
DEVICE char *held_shared_memory() {
    return (char *)__cvta_shared_to_generic(u32(uniform(shared_address(shared_memory()))));
}

DEVICE u32 round_to_tf32(u32 bits) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(bit_cast<f32>(bits)));
    return bits;
}

#define MMA(shape, type)                                                                           \
    asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 "                   \
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                 \
                 : "+f"(accum[0]), "+f"(accum[1]), "+f"(accum[2]), "+f"(accum[3])                  \
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1))

// Adds 16 rows times 8 columns over 32 bytes of k; T of f32 means tf32. With g = lane / 4 and
// t = lane % 4, a holds word t of rows g and g + 8, then word t + 4 of each; b0 and b1 are words t
// and t + 4 of column g; and `accum` is columns 2t and 2t + 1 of rows g and g + 8.
template <class T> DEVICE void mma_sync(f32 *accum, const Fragment &a, u32 b0, u32 b1) {
    if constexpr (same<T, f16>)
        MMA("m16n8k16", "f16");
    else if constexpr (same<T, bf16>)
        MMA("m16n8k16", "bf16");
    else
        MMA("m16n8k8", "tf32");
}

// The same in i8, exactly.
template <class T> DEVICE void mma_sync(i32 *accum, const Fragment &a, u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(accum[0]), "+r"(accum[1]), "+r"(accum[2]), "+r"(accum[3])
                 : "r"(a.at[0]), "r"(a.at[1]), "r"(a.at[2]), "r"(a.at[3]), "r"(b0), "r"(b1));
}

// The same in f64, where a thread holds value t of k: of rows g and g + 8, and of column g.
template <class T> DEVICE void mma_sync(f64 *accum, const Fragment &a, u32 b0, u32 b1) {
    const auto rows = bit_cast<Vector<f64, 2>>(a);
    const f64 column = bit_cast<f64>(Vector<u32, 2>{{b0, b1}});
#if __CUDA_ARCH__ >= 900
    asm volatile("mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+d"(accum[0]), "+d"(accum[1]), "+d"(accum[2]), "+d"(accum[3])
                 : "d"(rows.at[0]), "d"(rows.at[1]), "d"(column));
#else
#pragma unroll
    for (int i = 0; i < 2; i++)
        asm volatile(
            "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%0, %1};"
            : "+d"(accum[2 * i]), "+d"(accum[2 * i + 1])
            : "d"(rows.at[i]), "d"(column));
#endif
}

// The same as for tf32, but f32 factors become f64 first. It needs sm_90.
DEVICE void mma_sync_widened(f64 *accum, const Fragment &a, u32 b0, u32 b1) {
    const auto wide = [](u32 bits) { return f64(bit_cast<f32>(bits)); };
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+d"(accum[0]), "+d"(accum[1]), "+d"(accum[2]), "+d"(accum[3])
                 : "d"(wide(a.at[0])), "d"(wide(a.at[1])), "d"(wide(a.at[2])), "d"(wide(a.at[3])),
                   "d"(wide(b0)), "d"(wide(b1)));
}

#endif

// 16 rows by 32 bytes of k, from `row` and `step` on: as mma_sync's a, or with AS_B as b0 and
// b1 of one product and then of the next. With K_MAJOR a line is a row; otherwise each 64 rows
// make a box, whose lines are values of k.
template <bool AS_B, bool K_MAJOR>
DEVICE Fragment load_fragment(const char *lines, int row, int step) {
    const int lane = threadIdx.x % WARP_THREADS, odd = lane / 8 % 2, late = lane / 16;
    const int lower = AS_B ? late : odd, deeper = AS_B ? odd : late;
    if constexpr (K_MAJOR)
        return ldmatrix_x4<false>(lines + row * LINE_BYTES,
                                  swizzled(8 * lower + lane % 8, 2 * step + deeper));
    return ldmatrix_x4<true>(lines + (row / 64 * 64 + 16 * step) * LINE_BYTES,
                             swizzled(8 * deeper + lane % 8, row % 64 / 8 + lower));
}

// The same for K-major f64, which ldmatrix cannot move. The order of k within a line is free, so a
// step takes chunks `step` and `step` + 4, and half a warp then covers all banks.
DEVICE Fragment load_f64_fragment(const char *lines, int row, int step) {
    const int lane = threadIdx.x % WARP_THREADS;
    const char *const own = lines + row * LINE_BYTES + swizzled(lane / 4, step + lane / 2 % 2 * 4) +
                            lane % 2 * sizeof(f64);
    return bit_cast<Fragment>(
        Vector<f64, 2>{{*(const f64 *)own, *(const f64 *)(own + 8 * LINE_BYTES)}});
}

// The same for f32 that is not K-major, where each 32 rows make a box.
template <bool AS_B>
DEVICE Fragment load_transposed_f32_fragment(const char *lines, int row, int step) {
    const int lane = threadIdx.x % WARP_THREADS;
    Fragment f;
#pragma unroll
    for (int e = 0; e < 4; e++) {
        const int own = row % 32 + 8 * (AS_B ? e / 2 : e % 2) + lane / 4;
        f.at[e] = *(const u32 *)(lines + (row / 32 * 32 + 8 * step) * LINE_BYTES +
                                 swizzled(4 * (AS_B ? e % 2 : e / 2) + lane % 4, own / 4) +
                                 own % 4 * sizeof(f32));
    }
    return f;
}
