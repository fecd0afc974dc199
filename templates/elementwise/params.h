// What the host shares with the elementwise kernels. Each has the arrays `arguments` and `axes`.
#pragma once

#include "templates/device/params.h"

#define ELEMENTWISE_GENERAL_CONSTANTS(X) X(THREADS)

// ---- stream.cu ----

#define STREAM_CONSTANTS(X)                                                                        \
    X(THREADS)                                                                                     \
    X(WIDTH)     /* elements in a vector */                                                        \
    X(UNROLL)    /* vectors for each thread */                                                     \
    X(RANK)      /* of `axes` */                                                                   \
    X(WIDE)      /* indices have 64 bits */                                                        \
    X(LONG_ROWS) /* some input is gathered, and a vector spans at most two rows */                 \
    X(AHEAD)     /* 0; or a thread prefetches the gathered inputs of a vector so much later */     \
    X(HEAD_TAIL) /* some elements lie before the first vector or after the last */

typedef struct StreamParams {
    i64 head;      // elements before the first vector
    i64 vectors;   // whole ones
    i64 head_tail; // elements in the head and the tail together
} StreamParams;

// ---- indexed.cu, whose axis 0 runs along a row ----

#define INDEXED_CONSTANTS(X)                                                                       \
    X(THREADS)                                                                                     \
    X(WIDTH)   /* elements in a vector */                                                          \
    X(UNROLL)  /* vectors for each thread */                                                       \
    X(RANK)    /* of `axes` */                                                                     \
    X(WIDE)    /* indices have 64 bits */                                                          \
    X(RAGGED)  /* rows start and end at any alignment */                                           \
    X(STACKED) /* a thread's vectors are neighbours along axis 1 */                                \
    X(LAYERED) /* 0; or they lie a layer apart, and share so many coordinates */

enum { ROW_EDGE_VECTORS = 3 };

typedef struct IndexedParams {
    i64 vectors; // in all rows; with STACKED, a stack of them counts once
    i64 skew;    // with RAGGED: the elements by which the first output starts off alignment
    Divisor row_vectors, stacks; // along axes 0 and 1; with RAGGED, the former is of a whole band
    // With RAGGED: a band has 2^band_shift rows, and each row so many vectors besides its edges.
    i64 rows, band_shift;
    Divisor inner_vectors;
    i64 all_rows; // with LAYERED, where `rows` and `axes` are those of one layer
} IndexedParams;

// ---- transpose.cu, whose axes are x, y and then the batch's ----

#define TRANSPOSE_CONSTANTS(X)                                                                     \
    X(THREADS)                                                                                     \
    X(WIDTH) /* elements in a vector */                                                            \
    X(TILE_X)                                                                                      \
    X(TILE_Y)                                                                                      \
    X(BATCH_RANK)                                                                                  \
    X(WIDE) /* indices have 64 bits */

typedef struct TransposeParams {
    Divisor tiles_across, tiles_down; // in one plane
} TransposeParams;

// In elements. A staged row is padded by one bank or one element, so that a column spreads over the
// banks.
SHARED_FUNCTION int staged_pitch(int tile_x, int element_bytes) {
    return tile_x + (element_bytes < 4 ? 4 / element_bytes : 1);
}

// The shared memory for one staged input.
SHARED_FUNCTION int staged_tile_bytes(int tile_x, int tile_y, int element_bytes) {
    const int bytes = tile_y * staged_pitch(tile_x, element_bytes) * element_bytes;
    return (bytes + VECTOR_BYTES - 1) / VECTOR_BYTES * VECTOR_BYTES;
}
