// What the host shares with every kernel that works a row at a time. Their arrays are `arguments`,
// and `axes`: first the inner ones, which run along a row, and then the outer ones.
#pragma once

#include "templates/device/params.h"

#define ROW_CONSTANTS(X)                                                                           \
    X(THREADS)    /* the most that a block may have */                                             \
    X(WIDTH)      /* elements in a vector */                                                       \
    X(UNROLL)     /* vectors in a thread's chunk */                                                \
    X(INNER_RANK) /* 0 in a general kernel, which takes the ranks at run time */                   \
    X(OUTER_RANK)                                                                                  \
    X(WIDE)        /* indices have 64 bits */                                                      \
    X(RAGGED)      /* rows start and end at any alignment */                                       \
    X(ACROSS)      /* a vector's lanes lie in neighbouring rows */                                 \
    X(INTERLEAVED) /* neighbouring threads work on neighbouring rows */                            \
    X(SAME_ORDER)  /* they merge in the order that they would without INTERLEAVED */               \
    X(CLUSTERED)   /* the blocks that share a row form a cluster */

typedef enum reduction_op {
    REDUCE_SUM,
    REDUCE_PROD,
    REDUCE_MEAN,
    REDUCE_MAX,
    REDUCE_MIN,
    REDUCE_MAX_ABS,
    REDUCE_ARGMAX,
    REDUCE_ARGMIN,
    REDUCE_ANY,
    REDUCE_ALL,
    REDUCE_LOGSUMEXP, // only in rowwise
} reduction_op;

// A row group is the threads that share a row: `group` of them in each of `splits` blocks.
typedef struct RowGroups {
    i64 count;
    i64 group;
    i64 per_block; // row groups in one block
    i64 shift; // the low bits of threadIdx that number a group's members; with INTERLEAVED, groups
    Divisor splits;
} RowGroups;

typedef struct RowParams {
    RowGroups groups;
    i64 length;     // of a row
    i64 lead, skew; // with RAGGED: a tensor, and the offsets at which it is aligned, modulo WIDTH
    i64 inner_rank, outer_rank;
} RowParams;

// Shared memory holds two mbarriers, and then two partial results for each warp or thread that
// takes part in a merge.
enum { ROW_BARRIER_BYTES = 16, ROW_PARTIAL_BYTES = 16 };

SHARED_FUNCTION int row_shared_bytes(int participants) {
    return ROW_BARRIER_BYTES + 2 * participants * ROW_PARTIAL_BYTES;
}
