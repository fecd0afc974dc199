// What the host shares with the wgmma kernels for quantised factors. They have WGMMA_CONSTANTS and
// TmaParams too. A *group* is a stretch of k, within a k-block, that shares its scales.
#pragma once

#include "templates/matmul/params.h"

enum { SCALE_BARRIER_BYTES = 8 /* that scale_pipeline.cu adds to a stage */ };

// ---- scaled_wgmma.cu ----

#define SCALED_WGMMA_CONSTANTS(X)                                                                  \
    X(GROUP_K)                                                                                     \
    X(SCALE_RUN)     /* 0; or so many k-blocks of a row's inner scales are one vector */           \
    X(WGMMA_N)       /* the columns of one wgmma: the tile's, or half of them */                   \
    X(SCALE_COLUMNS) /* of the tile that share one of B's inner scales; 0 where it has none */

// Sums of fp8 move to f32 registers at least so often.
enum { PROMOTION_K = 128 };

// A group's inner scales in shared memory: one for each row of the tile, and then those of its
// columns, in whole pairs.
SHARED_FUNCTION int scaled_group_words(int scaled_rows, int n, int scale_columns) {
    return scaled_rows + (scale_columns ? (n / scale_columns + 1) / 2 * 2 : 0);
}

// ---- mixed_wgmma.cu ----

#define MIXED_WGMMA_CONSTANTS(X)                                                                   \
    X(GROUP_K)     /* 0: all of B's scales are outer ones, and its zero point is whole */          \
    X(SCALE_RUN)   /* as above */                                                                  \
    X(PRESCALED)   /* a code times its scale is exact in 16 bits, so decoding multiplies them */   \
    X(HAS_ZEROS)   /* each group has a zero point of its own that decoding subtracts */            \
    X(HAS_OFFSETS) /* a group may have an offset, or a zero point that decoding cannot subtract */

// The part of a zero point that decoding subtracts from an integer code. Any code less this is
// exact in bf16.
SHARED_FUNCTION int whole_zero(int format, float zero) {
    const int integer = format == FORMAT_I8 || format == FORMAT_U4;
    return integer && zero >= -127 && zero <= 127 ? (int)(zero + 128.5F) - 128 : 0;
}

// The lanes of a warp write a row's words for neighbouring groups, so a group's are padded.
enum { MIXED_GROUP_PADDING = 2 };

// A k-block's scales, zero points and offsets in shared memory: so many tables, each with a word
// for every group of every row of B, and a pair of words for a flag.
SHARED_FUNCTION int mixed_scale_bytes(int n, int groups, int tables) {
    return groups ? 4 * (tables * groups * (n + MIXED_GROUP_PADDING) + 2) : 0;
}
