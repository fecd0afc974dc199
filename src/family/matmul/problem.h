/* A call as the matmul kernels see it: A as [m, k], B as [n, k], and a layout for every index. */
#pragma once

#include "family/matmul/layout.h"
#include "family/matmul/routing.h"
#include "plan/step.h"

typedef struct window_modes {
    int count;
    Mode modes[WINDOW_MODES];
    int32_t places[WINDOW_MODES];
} window_modes;

/* How a convolution's A lies in x. Its layouts of rows and columns have the same modes. */
typedef struct window_form {
    window_modes rows, taps;
    WindowParams params; /* less those two */
    /* Where TMA loads the windows, which only the wgmma kernels can have it do. Each tap then takes
     * whole lines of k, and B's columns are the channels of one tap. */
    tensor_map map; /* less its pixels; otherwise it is all zeros */
    Im2colParams im2col;
    Mode weight_taps; /* the last axis of B's tensor map, with its stride in bytes */
    bool clipped;     /* as CLIPPED; such a product is not split */
} window_form;

typedef struct matrix {
    address data;
    kiln_dtype dtype;
    int size; /* of a stored element, which with 4-bit codes holds two */
    /* Of A or B: never NULL. Its columns count stored elements. */
    const quantization *quantized;
    /* An inner scale, zero point or offset has its factor's rows, and a column for each block along
     * k. The routing has A's rows, and params.h describes the norm's and the rotary embedding's.
     * All the other tensors have the output's rows and columns. */
    bool is_inner;
    bool tiled;
    /* Of A or B: a tile may start at any row, or takes rows out of order. No vector spans rows. */
    bool by_rows;
    bool gathered; /* of A: kernels look up each row by itself, through all its modes */
    bool constant; /* no kernel that may still be running writes it */
    /* 0; or the stride of axis z of its tensor map, in bytes, which its layouts then count in. */
    int64_t z_stride;
    layout batch, rows, columns;
    const window_form *window; /* NULL, or how A is gathered from x */
} matrix;

typedef struct problem {
    const call *call;
    mode_pool *pool;
    int64_t batches, m, n, k; /* in a gated product, n counts both halves of B */
    routing_kind routing;
    int64_t groups; /* 1, unless it is routed */
    bool gated;
    bool normalizes, rotates; /* the kernel does so itself, and no step of its own */
    int out, last; /* the epilogue's linear indices follow the output, as matrices of bytes */
    kiln_dtype accumulator; /* of the sums of products, and so of split-K partials */
    uint32_t outer_scales;  /* a bit for each tensor that the epilogue multiplies the sums by */
    bool has_bias;
    bool swapped;     /* A is the second factor */
    bool flat_rows;   /* all the leading axes of linear's x count as rows, and none as a batch */
    bool interleaved; /* the batches read much the same A or B, so their tiles take turns */
    matrix matrices[MAX_MATRICES];
} problem;

/* Gives every matrix its address and dtype. The sizes and layouts are left to the caller. */
void problem_start(problem *work, mode_pool *pool, const call *bound);
/* Gives the tensors of the norm and the rotary embedding their layouts, which problem_build leaves
 * clear. */
void problem_reach_norm(problem *work);
void problem_reach_rotary(problem *work);
void problem_build(problem *work, mode_pool *pool, const call *bound);
static inline bool problem_can_transpose(const problem *work) {
    return !work->routing && !work->gated && !work->matrices[A].window && !work->normalizes &&
           !work->rotates;
}
/* Swaps A and B, and transposes the rest. */
void problem_transpose(problem *work);

/* Makes a batch of each run of A's evenly spaced rows. False, with no change, where there is one
 * run or another matrix's rows do not divide that way. No factor may be quantised. */
bool problem_unfold_rows(problem *work);

/* Whether a part of the output may be written twice: not if an input may be its memory. */
bool problem_can_repeat(const problem *work);
bool problem_can_narrow(const problem *work);
/* Keeps so many of A's or B's rows from `first` on, and the part of the rest that goes with them.
 */
void problem_narrow(problem *work, int side, int64_t first, int64_t count);
/* Takes away a matrix's layouts, for a kernel that does not reach it. */
void matrix_clear(matrix *which);

static inline int64_t problem_rows(const problem *work, int side) {
    return side == A ? work->m : work->n;
}
static inline int64_t problem_out_columns(const problem *work) { return work->n >> work->gated; }

/* The host never sees the routing, so the models of time assume that it favours no group. */
static inline int64_t problem_used_groups(const problem *work) {
    return groups_in_use(work->groups, work->m);
}
/* The rows that meet one B: in a routed product, as many as a fuller group has. */
int64_t problem_height(const problem *work);
/* The rows of tiles of this height that so many of A's rows are likely to take. */
static inline int64_t likely_tile_rows(const problem *work, int64_t rows, int64_t height) {
    if (!work->routing) return divide_up(rows, height);
    const int64_t used = problem_used_groups(work);
    return max_i64(divide_up(rows, height) + used / 2, used);
}
/* The most that all its rows can take. */
int64_t most_tile_rows(const problem *work, int64_t height);

static inline kiln_dtype problem_accumulator(const problem *work) { return work->accumulator; }
static inline int accumulator_size(const problem *work) { return dtype_size(work->accumulator); }
static inline const quantization *problem_quantization(const problem *work, int side) {
    return work->matrices[side].quantized;
}
/* Of one value of A or B. */
static inline int factor_bits(const problem *work, int side) {
    return 8 * work->matrices[side].size / codes_a_byte(problem_quantization(work, side));
}
static inline double problem_weight_bytes(const problem *work) {
    return (double)work->n * (double)work->k * work->matrices[B].size;
}
/* 0, or the spatial axes over which TMA loads its windows. */
static inline int matrix_im2col_axes(const matrix *which) {
    return which->window && which->window->map.im2col ? which->window->map.rank - 2 : 0;
}
static inline bool matrix_is_nested(const matrix *which) {
    if (which->window) return false;
    return (which->rows.count > 1 && !which->gathered) || which->columns.count > 1;
}
/* Whether it has an element for each row and column, and is broadcast along neither. */
static inline bool matrix_is_whole(const matrix *which) {
    return which->rows.inner.stride != 0 && which->columns.inner.stride != 0;
}
/* Whether neighbours along a row are nearer in memory than those down a column. For A and B, that
 * is K-major. */
static inline bool matrix_runs_along_rows(const matrix *which) {
    const int64_t along = abs_i64(which->columns.inner.stride);
    const int64_t down = abs_i64(which->rows.inner.stride);
    return down == 0 || (along != 0 && along <= down);
}
/* Whether it is all aligned vectors of `width`, along rows or down columns. */
bool matrix_has_vectors(const matrix *which, bool along_rows, int width);
static inline bool matrix_has_full_vectors(const matrix *which, bool along_rows) {
    return matrix_has_vectors(which, along_rows, VECTOR_BYTES / which->size);
}
/* Whether each row is one run of such vectors. */
static inline bool matrix_has_vector_rows(const matrix *which) {
    return which->columns.count == 1 && matrix_has_full_vectors(which, true);
}
