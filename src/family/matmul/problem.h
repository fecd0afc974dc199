/* A call as matmul/problem.cu sees it: A and B as rows along k, and every index as digits. */
#pragma once

#include "family/matmul/matmul.h"

/* A tensor's own axes, and one more for each run of axes that it is broadcast along. */
enum { MAX_DIGITS = 2 * KILN_MAX_RANK };

typedef struct digit {
    int64_t extent, stride;
} digit;

/* Innermost first, and at least one. */
typedef struct index_map {
    int count;
    digit digits[MAX_DIGITS];
} index_map;

typedef struct matrix {
    char *data; /* with in_scratch, an offset there */
    bool in_scratch, tiled;
    bool constant; /* no kernel that may still be running writes it */
    int size;      /* of an element */
    index_map batch, rows, columns;
} matrix;

typedef struct problem {
    const call *call;
    int64_t batches, m, n, k;
    int out;    /* the last matrix */
    bool woven; /* the batches read much the same B, so their tiles take turns */
    matrix matrices[MAX_MATRICES];
} problem;

void problem_build(problem *work, const call *bound);
/* Swaps A and B, and transposes the rest. */
void problem_transpose(problem *work);

/* Whether a part of the output may be written twice: not if an input may be its memory. */
bool problem_can_repeat(const problem *work);
bool problem_can_narrow(const problem *work);
/* Keeps so many of A's or B's rows from `first` on, and the part of the rest that goes with them.
 */
void problem_narrow(problem *work, int side, int64_t first, int64_t count);
void problem_copy(problem *to, const problem *from);

/* Appends the next outer digit, and joins it to the one before where it can. */
void map_append(index_map *map, int64_t extent, int64_t stride);
static inline index_map map_of(int64_t extent, int64_t stride) {
    index_map map;
    map.count = 1;
    map.digits[0] = (digit){extent, extent > 1 ? stride : 0};
    return map;
}

static inline int64_t problem_rows(const problem *work, int side) {
    return side == A ? work->m : work->n;
}
static inline bool matrix_is_nested(const matrix *which) {
    return which->rows.count > 1 || which->columns.count > 1;
}
/* Whether neighbours along a row are nearer in memory than those down a column. */
bool matrix_runs_along_rows(const matrix *which);
/* Whether it is all aligned vectors of `width`, along rows or down columns. */
bool matrix_has_vectors(const matrix *which, bool along_rows, int width);

/* The constants that every matmul kernel starts with. */
enum {
    THREADS,
    TILE_M,
    TILE_N,
    TILE_K,
    WIDE,
    SPLIT,
    LINEAR,
    HAS_BIAS,
    DIGITS,
    NESTED,
    A_ALONG_K,
    B_ALONG_K,
    OWN_CONSTANTS,
};
#define MATMUL_CONSTANTS                                                                           \
    "THREADS", "TILE_M", "TILE_N", "TILE_K", "WIDE", "SPLIT", "LINEAR", "BIAS", "DIGITS",          \
        "NESTED", "A_ALONG_K", "B_ALONG_K"

/* How a problem is cut up. */
typedef struct cutting {
    int m, n, k, stages;
    int stacked, abreast; /* tiles that a cluster takes at once, down and across */
    int64_t splits;
    bool general;    /* the kernel's source must not depend on the call */
    int out_width;   /* of the vectors in which the epilogue works */
    size_t partials; /* where splits park their sums in scratch memory */
} cutting;

/* Counts a cluster's tiles as one. */
int64_t cutting_tiles(const cutting *cut, const problem *work);
/* The most splits, up to `wanted`, that each get some slices of k. */
int64_t cutting_splits(const problem *work, int slice, int64_t wanted);
/* Whether the fast kernels' 32-bit indices and few digits will do. */
bool problem_is_small(const problem *work);

/* Sets the constants above, and pushes the Problem. */
void step_push_problem(step *launch, const problem *work, const cutting *cut);
