// Inline PTX for sm_90a: wgmma, by which a warpgroup multiplies, and what warp specialisation
// needs.
#include "device/hopper_params.h"
#include "device/mma.cu"

#ifndef KILN_EMULATOR

// A whole warpgroup changes its count of registers a thread. SM_BLOCKS is that of KERNEL.
template <int COUNT, int SM_BLOCKS = 1> DEVICE void setmaxnreg_dec() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT, int SM_BLOCKS = 1> DEVICE void setmaxnreg_inc() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

// One warpgroup waits at a barrier, numbered from 1, until another has arrived there.
DEVICE void named_barrier_sync(int barrier) {
    asm volatile("bar.sync %0, 256;" ::"r"(barrier) : "memory");
}
DEVICE void named_barrier_arrive(int barrier) {
    asm volatile("bar.arrive %0, 256;" ::"r"(barrier) : "memory");
}

// The warps of one warpgroup meet, at barrier 8 + its number.
DEVICE void warpgroup_sync() {
    asm volatile("bar.sync %0, 128;" ::"r"(8 + threadIdx.x / WARPGROUP_THREADS) : "memory");
}

// Comes before a wgmma whose registers were touched since the last fence.
DEVICE void wgmma_fence() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void wgmma_wait() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving a use of accumulators or fragments across a fence or a wait.
template <int N> DEVICE void fence_operands(f32 (&accum)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) asm volatile("" : "+f"(accum[i])::"memory");
}
template <int N, class Word> DEVICE void fence_operands(Word (&accum)[N]) {
#pragma unroll
    for (int i = 0; i < N; i++) asm volatile("" : "+r"(accum[i])::"memory");
}

// Wgmma<N, ...>::mma_async(accum, a, b, accumulate) multiplies 64 rows by N columns over 32 bytes
// of k. Warp w has the rows from 16w, and accum[4i] to accum[4i + 3] are the columns from 8i, laid
// out as in mma_sync. `a` is a descriptor or a Fragment, and `b` a descriptor. The host prints each
// form that a kernel uses, since its operands grow with N.
//
// Products of i8 are summed in i32, which wraps. All others are summed in f32, but those of fp8
// keep only 14 bits there: each term is truncated to the last place of the largest.
template <int N, class TypeA, class TypeB, bool A_K_MAJOR, bool B_K_MAJOR> struct Wgmma;
#pragma slot wgmma

#endif

// COUNT warpgroups take turns at the tensor cores, from number 0 on. Named barrier 1 + w tells
// warpgroup w that its turn has come. Before a block ends, some warpgroup must wait for each pass.
template <int COUNT> struct Turns {
    int own;

    DEVICE void begin() const {
        if (own == COUNT - 1) pass();
    }
    DEVICE void wait() const {
        if constexpr (COUNT > 1) named_barrier_sync(1 + own);
    }
    DEVICE void pass() const {
        if constexpr (COUNT > 1) named_barrier_arrive(own == COUNT - 1 ? 1 : 2 + own);
    }
};

// The lines of one wgmma's rows.
constexpr int BOX_BYTES = WGMMA_M * LINE_BYTES;

// The descriptor by which wgmma finds swizzled lines in shared memory. In an operand that is not
// K-major the lines are values of k, and its next 64 rows lie `box_bytes` on.
DEVICE u64 make_smem_desc(const void *lines, int box_bytes = BOX_BYTES) {
    constexpr u64 EIGHT_LINES = 8 * LINE_BYTES / 16, SWIZZLE_128 = 1;
    return (shared_address(lines) & 0x3ffff) / 16 | u64(box_bytes / 16) << 16 | EIGHT_LINES << 32 |
           SWIZZLE_128 << 62;
}

// What to add to a descriptor, which counts in 16 bytes, for the next 32 bytes of k.
template <bool K_MAJOR> constexpr u64 NEXT_STEP = (K_MAJOR ? MMA_K_BYTES : 16 * LINE_BYTES) / 16;
