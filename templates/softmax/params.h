// What the host shares with the softmax kernel, besides what every row kernel has.
#pragma once

#include "templates/device/row_params.h"

typedef enum softmax_mode { MODE_SOFTMAX, MODE_LOG_SOFTMAX, MODE_STEP } softmax_mode;

// The operands. The mask is the last input. Outputs and scalars each count from their first.
enum { X, RUNNING_MAX, RUNNING_SUM }; // the last two with MODE_STEP
enum { OUT, LSE, NEW_MAX = LSE, NEW_SUM, CORRECTION };
enum { SCALE, MASKED_BELOW, DIAGONAL };

#define SOFTMAX_CONSTANTS(X)                                                                       \
    X(BLOCKS)     /* whose registers must fit an SM */                                             \
    X(HELD)       /* the row stays in registers */                                                 \
    X(MODE)       /* a softmax_mode */                                                             \
    X(MASK_BYTES) /* of a mask's element; 0 for no mask; -1 for `mask_bytes` */                    \
    X(CAUSAL)

typedef struct SoftmaxParams {
    i64 mask_bytes;
    // With CAUSAL, row r is query r / rows_a_query % queries, and sees keys to query + diagonal.
    Divisor rows_a_query, queries;
    i64 diagonal;
} SoftmaxParams;
