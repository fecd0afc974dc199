/* Convolutions: the matmul family's ops whose first factor is a window that slides over x. */
#pragma once

#include "family/matmul/kernels.h"

/* A tensor's strides, in the terms of a convolution's output. For the weight, `batch` leads to a
 * group's next output channel, `channel` to its next input channel, and `spatial` to the next tap.
 */
typedef struct conv_strides {
    int64_t batch, group, channel, spatial[MAX_SPATIAL];
} conv_strides;

typedef struct convolution {
    const call *call;
    window window;
    bool transposed;
    int64_t batch, groups, group_channels, group_outputs;
    kiln_tensor out; /* its shape */
} convolution;

static inline int64_t conv_taps(const convolution *conv) {
    const window_axis *axes = conv->window.axes;
    return axes[0].size * axes[1].size * axes[2].size;
}

/* Whether 32 bits hold every place along each padded axis. */
static inline bool conv_has_short_axes(const convolution *conv) {
    for (int d = 0; d < MAX_SPATIAL; d++) {
        const window_axis *axis = &conv->window.axes[d];
        if (axis->before + axis->input + axis->after > INT32_MAX / 2) return false;
    }
    return true;
}

extern const family conv_family;

kiln_status conv_read(const spec_reader *reader, matmul_settings *settings);
kiln_status conv_bind(const call *bound, convolution *conv);
/* Of any tensor or linear index. */
conv_strides conv_strides_of(const convolution *conv, int tensor);
kiln_status conv_reference(reference_run *run);

void conv_typical(sampler *from);
void conv_usual(sampler *from);
void conv_awkward(sampler *from);

/* Each of these gives false when it does not suit the call or the tile. */
bool plan_implicit_product(const convolution *conv, const target *gpu, plan *made);
bool plan_depthwise(const convolution *conv, const target *gpu, plan *made);
void plan_direct(const convolution *conv, const target *gpu, plan *made);
