// What the host shares with scan.cu and short_scan.cu, besides what a reduction has.
#pragma once

#include "templates/reduce/params.h"

#define SCAN_CONSTANTS(X)                                                                          \
    X(BLOCKS)     /* that an SM must have registers for */                                         \
    X(LOOKS_BACK) /* each chunk of a row has a block */                                            \
    X(IN_F64)                                                                                      \
    X(EXCLUSIVE)                                                                                   \
    X(REVERSE)                                                                                     \
    X(PARTIAL_BYTES) /* of a running result; shared memory has one for each thread and row */

// When several blocks share a row, they publish totals in zeroed scratch memory: one for each
// block, then one for each 32 of those, and so on. A total takes a u64 for each 4 of its bytes.
typedef struct ScanParams {
    void *totals;
    i64 row_totals;
    Divisor strips; // blocks that lie side by side across the rows
    i64 ahead;      // a block prefetches for the one so much later
} ScanParams;

// A block's elements are whole rows, and whole vectors too.
typedef struct ShortScanParams {
    i64 elements, block_elements;
} ShortScanParams;
