// What the host shares with the sorting kernels. Each has SortParams, and the arrays `arguments`
// and `axes`. They order entries: a value's key with its column, so that no two are equal.
#pragma once

#include "templates/device/fault_params.h"

// The tensors of top_k and sort, and those of scatter_add.
enum { KEYS, VALUES, INDICES, SORTING_TENSORS };
enum { ADDENDS = 1, TABLE };

#define SORT_CONSTANTS(X)                                                                          \
    X(DESCENDING)                                                                                  \
    X(SCATTERS) /* the keys are scatter_add's ids: one row, along all of `axes` */                 \
    X(WIDTH)    /* keys in a vector; in scatter_add.cu, elements */                                \
    X(UNROLL)   /* vectors that a thread holds */                                                  \
    X(JOINS)    /* in select.cu: it reads the entries that the splits of a row have left */

enum {
    SORT_THREADS = 256,
    SORT_BLOCKS_PER_SM = 3, // which the registers of select.cu and radix.cu allow
    SORT_ENTRIES = 2048,    // that a block sorts with a bitonic network
    MOST_SELECTED = SORT_ENTRIES / 2,
    HELD_BYTES = 128, // of entries, in a thread's registers
    DIGITS = 256,

    WARP_SHARED_BYTES = SORT_THREADS * HELD_BYTES,
    RADIX_SHARED_BYTES = WARP_SHARED_BYTES + 4 * DIGITS * (SORT_THREADS / WARP_THREADS + 1) +
                         8 * (SORT_THREADS / WARP_THREADS),
};

SHARED_FUNCTION int entry_bytes(int key_bytes) { return key_bytes == 8 ? 16 : 8; }

SHARED_FUNCTION int select_shared_bytes(int key_bytes) {
    return (SORT_ENTRIES + SORT_THREADS + 1) * entry_bytes(key_bytes);
}

typedef struct SortParams {
    i64 rows, rank;               // `axes` lead to a row
    i64 length, k;                // of a row of the keys, and of the outputs
    i64 strides[SORTING_TENSORS]; // along a row; with SCATTERS, 0 unless `rank` is 1
    i64 table_rows;               // of scatter_add
    i64 shift;        // a row has 2^shift threads in warp.cu, and as many entries in short_rows.cu
    i64 splits;       // blocks that share a row
    i64 passes, held; // in radix.cu: the digits of a key, and the entries of a thread
    // In scratch memory.
    void *entries;  // select.cu: [rows][k][splits]. radix.cu: [2][rows][length]
    void *counters; // radix.cu, zeroed: u64 [rows][splits][DIGITS], u32 [rows][passes][DIGITS + 1]
} SortParams;

// scatter_add.cu has FaultParams too. Its `axes` are those of a table's row, and then the ids'.
typedef struct ScatterParams {
    Divisor vectors; // in a row
    i64 row_length, row_rank, row_stride;
    i64 reports; // a bad id is an error
} ScatterParams;
