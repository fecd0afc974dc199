// What the host shares with every warp-specialised Hopper kernel. Such a block has one producer
// warpgroup, which only issues TMA loads, and some consumer warpgroups, which multiply.
#pragma once

#include "templates/device/params.h"

enum {
    WGMMA_M = 64,      // rows that a warpgroup multiplies at once
    SUBTILE_ROWS = 16, // a warp's share of them
    // An epilogue subtile is one line of each of a warp's rows.
    SUBTILE_BYTES = SUBTILE_ROWS * LINE_BYTES,
    WARPGROUP_WARPS = WARPGROUP_THREADS / WARP_THREADS,
    PIPELINE_STAGE_BYTES = 16, // a stage's two mbarriers
    REGISTER_STEP = 8,         // a thread's registers are granted in multiples of this
};

SHARED_FUNCTION int block_threads(int consumers) { return (consumers + 1) * WARPGROUP_THREADS; }

// What each thread has when the block starts.
SHARED_FUNCTION int launch_registers(int consumers) {
    return SM_REGISTERS / block_threads(consumers) / REGISTER_STEP * REGISTER_STEP;
}

// What a consumer's thread can have, once setmaxnreg has left each of the producer's with so many.
// Two consumers start with 168, and beside a producer of 40 they get (3 * 168 - 40) / 2 = 232.
SHARED_FUNCTION int consumer_registers(int consumers, int producer_registers) {
    const int all = (consumers + 1) * launch_registers(consumers);
    return (all - producer_registers) / consumers / REGISTER_STEP * REGISTER_STEP;
}

// The buffers through which each consumer warp's subtiles leave.
SHARED_FUNCTION int subtile_buffer_bytes(int consumers, int buffers) {
    return consumers * WARPGROUP_WARPS * buffers * SUBTILE_BYTES;
}
