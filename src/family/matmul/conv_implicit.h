/* What the planners of a convolution's implicit product share. conv_implicit.c explains it. */
#pragma once

#include "family/matmul/conv.h"

/* Along one axis, row q meets its tap j at the input `first + q * step + j * tap_step`. */
typedef struct product_axis {
    int64_t rows, taps, first, step, tap_step;
    int64_t phases; /* and so the outputs between rows, and the weight's taps between its own */
    /* The padding is half a stride over a whole number of them. The first half of the phases then
     * starts at the weight's later taps, and the second half at the next input. */
    bool halved;
    uint32_t place; /* of the next input; 0 when no tap lies in padding */
} product_axis;

typedef struct implicit {
    const convolution *conv;
    product_axis axes[MAX_SPATIAL];
    conv_strides x;
    int64_t channels; /* of a group, with those that packing adds */
    bool pointwise;   /* x is a plain matrix */
    bool taps_first;  /* k runs over the taps of one channel before the next channel */
    /* The phases have unequal counts of taps or rows, of which `axes` hold the greatest. B is then
     * the whole filter, and only TMA's im2col mode loads A. */
    bool uneven;
    window_form form;
} implicit;

/* Of B, along one axis. */
static inline int64_t weight_taps(const implicit *of, int axis) {
    return of->uneven ? of->conv->window.axes[axis].size : of->axes[axis].taps;
}

/* How many of the filter's taps lie from one of B's to the next. */
static inline int64_t tap_spacing(const implicit *of, int axis) {
    return of->uneven ? 1 : of->axes[axis].phases;
}

/* The filter's tap at which the first phase starts. */
static inline int64_t early_taps(const implicit *of, int axis) {
    return of->axes[axis].halved ? of->axes[axis].phases / 2 : 0;
}

/* How a tensor's strides along an axis count. TMA takes no stride below 0, so a weight that it
 * reads in place is AS_MAPPED_WEIGHT, and the loader finds the halves. */
typedef enum tensor_role { AS_INPUT, AS_WEIGHT, AS_MAPPED_WEIGHT, AS_OUTPUT } tensor_role;

layout batch_layout(const implicit *of, mode_pool *pool, const conv_strides *strides,
                    tensor_role role);

/* Gives false when that kernel does not suit the call. */
bool plan_few_channels(const convolution *conv, const problem *given, const target *gpu,
                       plan *made);

/* Likewise, once try_im2col has described the windows. */
bool plan_halo(const implicit *of, const problem *work, const target *gpu, plan *made);

/* Has TMA load the windows, if it can reach them and the wgmma kernel will run. It may add a step
 * that packs the weight. */
bool try_im2col(implicit *of, problem *work, const target *gpu, plan *made);
