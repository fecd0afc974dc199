// What the host and every kernel share. This header and each family's params.h are both C and CUDA:
// planners include them, and so do templates.
//
// A params.h holds three kinds of things.
//
// - Structs of run-time parameters. A kernel's one argument, `Parameters`, inherits from those that
//   its planner wrote, and then has the planner's arrays. The host prints that declaration into the
//   slot "parameters", with assertions of its sizes and offsets.
// - Lists of compile-time constants. The planner sets each by name, and the slot "constants" gives
//   it to the kernel as a constexpr int.
// - The bytes of shared memory that a kernel needs. The kernel gets the result as SHARED_BYTES, and
//   asserts that its own layout takes just that.
#pragma once

#ifdef __cplusplus
#include "device/types.cu"
#define ALIGNED(bytes) alignas(bytes)
#define SHARED_FUNCTION constexpr __device__
#ifndef OFFSET_OF
#define OFFSET_OF(type, member) __INTADDR__(&((type *)0)->member)
#endif
#else
typedef int i32;
typedef long long i64;
typedef unsigned long long u64;
#define ALIGNED(bytes) _Alignas(bytes)
#define SHARED_FUNCTION static inline
#endif

enum {
    WARP_THREADS = 32,
    WARPGROUP_THREADS = 128,
    SM_REGISTERS = 65536,
    PORTABLE_CLUSTER = 8, // the most blocks of a cluster that every GPU with clusters allows
    VECTOR_BYTES = 16,    // the widest load or store of one thread
    LINE_BYTES = 128,     // a cache line, and one row of a swizzled tile in shared memory
    MMA_K_BYTES = 32,     // of each row of its factors that one mma.sync or wgmma takes
};

// How the elements of one vector lie in a tensor.
typedef enum access_kind {
    ACCESS_GATHER,  // anywhere: each is reached alone
    ACCESS_DENSE,   // at the flat index itself, aligned
    ACCESS_SHIFTED, // at the flat index itself, off alignment
    ACCESS_ROW,     // side by side and aligned, somewhere
    ACCESS_SPLAT,   // all in one place
    ACCESS_STAGED,  // they come through shared memory
    ACCESS_NONE,    // expressions reach them only by subscripts, if at all
} access_kind;

typedef enum causality { CAUSAL_OFF, CAUSAL_BOTTOM_RIGHT, CAUSAL_TOP_LEFT } causality;

// Division by a run-time constant, as a multiplication. `magic` suits one index width. Two fields
// in one word would load together, and then take registers where a constant operand would do.
typedef struct Divisor {
    i64 value;
    u64 magic;
    i64 shift;
} Divisor;

// For general kernels, which walk `count` items over the first `rank` of their 12 axes.
typedef struct SpaceParams {
    i64 count, rank;
} SpaceParams;

// The driver's CUtensorMap: a tensor as TMA sees it.
typedef struct TensorMap {
    ALIGNED(64) u64 opaque[16];
} TensorMap;

// A place in a TensorMap, innermost axis first.
typedef struct TmaCoord {
    int x, y, z, w;
} TmaCoord;
