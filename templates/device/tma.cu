// Inline PTX for the Tensor Memory Accelerator (TMA) of sm_90, which copies boxes of a tensor
// between global and shared memory. Outside the tensor, loads give zeros and stores do nothing. A
// box in shared memory starts at a multiple of 1024 bytes.
#include "device/cluster.cu"
#include "device/mma.cu"

#ifndef KILN_EMULATOR

// True in one lane of the warp, and always the same. The compiler then knows that a single thread
// runs, and issues its TMA instructions with no loop over the lanes.
DEVICE bool elect_one() {
    u32 elected;
    asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}"
                 : "=r"(elected));
    return elected;
}

DEVICE void prefetch_tensor_map(const TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

DEVICE void tma_load(void *to, const TensorMap &map, TmaCoord at, u64 *barrier) {
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(barrier))
                 : "memory");
}

// For bytes that are read once: the L2 cache drops them before anything else.
DEVICE u64 evict_first_policy() {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

DEVICE void tma_load_once(void *to, const TensorMap &map, TmaCoord at, u64 *barrier) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".L2::cache_hint [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(to)),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(barrier)),
        "l"(evict_first_policy())
        : "memory");
}

// These two take a run of whole aligned vectors that is read once, with no tensor map.
DEVICE void cp_async_bulk(void *to, const void *from, u32 bytes, u64 *barrier) {
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(barrier)), "l"(evict_first_policy())
                 : "memory");
}

DEVICE void cp_async_bulk_prefetch(const void *at, u32 bytes) {
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(at),
                 "r"(bytes), "l"(evict_first_policy()));
}

// Only a hint, which brings the box to the L2 cache. It reads no value, so it needs no pdl_wait.
DEVICE void tma_prefetch(const TensorMap &map, TmaCoord at) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
                 "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w));
}

// To the same place, and the same barrier, in each block of the cluster whose bit is set.
DEVICE void tma_load_multicast(void *to, const TensorMap &map, TmaCoord at, u64 *barrier,
                               u32 blocks) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3, %4, %5}], [%6], %7;" ::"r"(shared_address(to)),
        "l"(&map), "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(barrier)),
        "h"(u16(blocks))
        : "memory");
}

// One tap of a run of windows, a line from each. `at` is the channel, the first window's corner
// from the last spatial axis to the first, and the sample. `offsets` lead from a corner to the tap.
template <int AXES>
DEVICE void tma_load_im2col(void *to, const TensorMap &map, const int (&at)[AXES + 2],
                            const int (&offsets)[AXES], u64 *barrier) {
    if constexpr (AXES == 2)
        asm volatile(
            "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
            "[%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(to)),
            "l"(&map), "r"(shared_address(barrier)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
            "h"(u16(offsets[0])), "h"(u16(offsets[1]))
            : "memory");
    else
        asm volatile(
            "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
            "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(shared_address(to)),
            "l"(&map), "r"(shared_address(barrier)), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]),
            "r"(at[4]), "h"(u16(offsets[0])), "h"(u16(offsets[1])), "h"(u16(offsets[2]))
            : "memory");
}

// The reverse of ldmatrix_x4.
DEVICE void stmatrix_x4(void *row, const Fragment &f) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(row)),
                 "r"(f.at[0]), "r"(f.at[1]), "r"(f.at[2]), "r"(f.at[3])
                 : "memory");
}

// The same, with each matrix of 8 by 8 transposed.
DEVICE void stmatrix_x4_trans(void *row, const Fragment &f) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                     shared_address(row)),
                 "r"(f.at[0]), "r"(f.at[1]), "r"(f.at[2]), "r"(f.at[3])
                 : "memory");
}

// TMA and wgmma reach shared memory through the async proxy. This fence shows them what the thread
// has written there by ordinary stores.
DEVICE void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void tma_store(const TensorMap &map, TmaCoord at, const void *from) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%0, {%1, %2, %3, %4}], [%5];"
        "\n\tcp.async.bulk.commit_group;" ::"l"(&map),
        "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w), "r"(shared_address(from))
        : "memory");
}

// Until all but the thread's last PENDING stores have read their shared memory.
template <int PENDING> DEVICE void tma_store_wait() {
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

#endif
