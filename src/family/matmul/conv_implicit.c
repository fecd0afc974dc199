/* A convolution as an implicit product. A row is a place in the output, a column is one of a
 * group's output channels, and k runs over that group's input channels and the taps. The groups are
 * batches.
 *
 * So are the phases of a transposed convolution. With a stride of 2, the even outputs meet every
 * other tap, and the odd ones the rest. Each phase is an ordinary convolution with a smaller
 * filter, and multiplies no inserted zero. */
#include "family/matmul/conv_implicit.h"

/* So that a stride times a step or a padding fits 64 bits. */
#define LARGEST_X_BYTES (INT64_C(1) << 40)
#define UNLIKE_PHASES "the phases of this transposed convolution are not alike"

static bool has_like_phases(const window_axis *axis) {
    return axis->size % axis->stride == 0 && 2 * axis->before % axis->stride == 0 &&
           axis->output % axis->stride == 0;
}

/* False when the phases do not each have some taps and some outputs. */
static bool split_axis(const implicit *of, const window_axis *axis, product_axis *split) {
    const int64_t stride = axis->stride;
    if (!of->conv->transposed) {
        *split = (product_axis){axis->output, axis->size,     -axis->before,
                                stride,       axis->dilation, .phases = 1};
        return true;
    }
    *split = (product_axis){divide_up(axis->output, stride),
                            divide_up(axis->size, stride),
                            axis->before / stride,
                            1,
                            -axis->dilation,
                            stride,
                            .halved = !of->uneven && axis->before % stride != 0};
    return stride == 1 || (axis->dilation == 1 && axis->size >= stride && axis->output >= stride);
}

/* Gives each axis that has padding its field of a place. False when they pass 32 bits. */
static bool lay_out_places(implicit *of) {
    WindowParams *params = &of->form.params;
    int used = 0, halved = 0;
    for (int d = MAX_SPATIAL - 1; d >= 0; d--) {
        product_axis *axis = &of->axes[d];
        const int64_t input = of->conv->window.axes[d].input,
                      reach = (axis->taps - 1) * axis->tap_step;
        const int64_t low = axis->first + min_i64(reach, 0);
        const int64_t high =
            axis->first + (axis->rows - 1) * axis->step + max_i64(reach, 0) + axis->halved;
        if (low < 0 || high >= input) {
            const int bits = 64 - __builtin_clzll((uint64_t)max_i64(input - min_i64(low, 0), high));
            if (used + bits >= 32) return false;
            axis->place = UINT32_C(1) << used;
            params->first_place += (axis->first + (INT64_C(1) << bits)) * axis->place;
            params->limits += input * axis->place;
            params->guards += (int64_t)axis->place << bits;
            used += bits + 1;
        }
        if (axis->halved) params->phase_places[halved++] = axis->place;
    }
    return true;
}

/* ---- Layouts ---- */

/* The halves come first, so that a kernel finds them in the batch's low bits. */
layout batch_layout(const implicit *of, mode_pool *pool, const conv_strides *strides,
                    tensor_role role) {
    layout batch = layout_of(1, 0);
    for (int d = MAX_SPATIAL - 1; d >= 0; d--) {
        const int64_t half = of->axes[d].phases / 2, steps[] = {1, -half, 0, half};
        if (of->axes[d].halved) layout_append(pool, &batch, 2, steps[role] * strides->spatial[d]);
    }
    for (int d = MAX_SPATIAL - 1; d >= 0; d--)
        layout_append(pool, &batch, of->axes[d].phases >> of->axes[d].halved,
                      role == AS_INPUT || (role != AS_OUTPUT && of->uneven) ? 0
                                                                            : strides->spatial[d]);
    layout_append(pool, &batch, of->conv->groups, strides->group);
    return batch;
}

static void append_taps(const implicit *of, mode_pool *pool, layout *to,
                        const conv_strides *weight) {
    for (int d = MAX_SPATIAL - 1; d >= 0; d--)
        layout_append(pool, to, weight_taps(of, d), tap_spacing(of, d) * weight->spatial[d]);
}

static void lay_out_weight(const implicit *of, problem *work) {
    const conv_strides stored = conv_strides_of(of->conv, B);
    matrix *weight = &work->matrices[B];
    matrix_clear(weight);
    weight->batch = batch_layout(of, work->pool, &stored, AS_WEIGHT);
    weight->rows = layout_of(work->n, stored.batch);
    if (!of->taps_first) layout_append(work->pool, &weight->columns, of->channels, stored.channel);
    append_taps(of, work->pool, &weight->columns, &stored);
    if (of->taps_first) layout_append(work->pool, &weight->columns, of->channels, stored.channel);
}

/* As layout_append, but it joins two modes only where their places join too. */
static void append_window_mode(window_modes *to, int64_t extent, int64_t stride, int64_t place) {
    if (extent == 1) return;
    const int last = to->count - 1;
    if (last >= 0 && stride == to->modes[last].extent * to->modes[last].stride &&
        (uint32_t)place == (uint32_t)(to->modes[last].extent * to->places[last])) {
        to->modes[last].extent *= extent;
        return;
    }
    to->places[to->count] = (int32_t)(uint32_t)place;
    to->modes[to->count++] = (Mode){extent, stride};
}

static layout window_layout(window_modes *of) {
    return of->count ? (layout){of->modes[0], of->count, of->modes + 1} : layout_of(1, 0);
}

static void lay_out_input(implicit *of, problem *work, bool samples_in_rows) {
    window_modes *rows = &of->form.rows, *taps = &of->form.taps;
    matrix *x = &work->matrices[A];
    rows->count = taps->count = 0;
    of->form.params.origin = 0;
    if (!of->taps_first) append_window_mode(taps, of->channels, of->x.channel, 0);
    for (int d = MAX_SPATIAL - 1; d >= 0; d--) {
        const product_axis *axis = &of->axes[d];
        append_window_mode(rows, axis->rows, axis->step * of->x.spatial[d],
                           axis->step * axis->place);
        append_window_mode(taps, axis->taps, axis->tap_step * of->x.spatial[d],
                           axis->tap_step * axis->place);
        of->form.params.origin += axis->first * of->x.spatial[d];
    }
    if (of->taps_first) append_window_mode(taps, of->channels, of->x.channel, 0);
    x->batch = batch_layout(of, work->pool, &of->x, AS_INPUT);
    if (samples_in_rows)
        append_window_mode(rows, of->conv->batch, of->x.batch, 0);
    else
        layout_append(work->pool, &x->batch, of->conv->batch, of->x.batch);
    x->rows = window_layout(rows);
    x->columns = window_layout(taps);
    x->gathered = x->by_rows = !of->pointwise;
    x->window = of->pointwise ? NULL : &of->form;
}

static void lay_out(implicit *of, problem *work) {
    const convolution *conv = of->conv;
    /* With channels first, each sample is a plain matrix, and all of them together are not. */
    const bool samples_in_rows = !of->pointwise || of->x.channel == 1;
    work->m = samples_in_rows ? conv->batch : 1;
    work->batches = conv->groups * (samples_in_rows ? 1 : conv->batch);
    work->n = conv->group_outputs;
    work->k = of->channels;
    for (int d = 0; d < MAX_SPATIAL; d++) {
        work->m *= of->axes[d].rows;
        work->batches *= of->axes[d].phases;
        work->k *= weight_taps(of, d);
        if (of->axes[d].halved)
            work->matrices[B].data.offset +=
                early_taps(of, d) * work->matrices[B].size * conv_strides_of(conv, B).spatial[d];
    }
    /* Uneven phases that took turns would give some blocks all the deep ones. */
    work->interleaved = work->batches > 1 && conv->groups == 1 && samples_in_rows && !of->uneven;
    lay_out_input(of, work, samples_in_rows);
    lay_out_weight(of, work);
    if (!samples_in_rows) layout_append(work->pool, &work->matrices[B].batch, conv->batch, 0);
    for (int i = FACTORS; i <= work->last; i++) {
        const conv_strides stored = conv_strides_of(conv, i);
        matrix *each = &work->matrices[i];
        each->columns = layout_of(work->n, stored.channel);
        each->batch = batch_layout(of, work->pool, &stored, AS_OUTPUT);
        for (int d = MAX_SPATIAL - 1; d >= 0; d--)
            layout_append(work->pool, &each->rows, of->axes[d].rows,
                          of->axes[d].phases * stored.spatial[d]);
        layout_append(work->pool, samples_in_rows ? &each->rows : &each->batch, conv->batch,
                      stored.batch);
    }
}

/* ---- Vectors for the tensor cores ---- */

/* Patches of an image with its channels first have vectors along the last axis. */
static void try_taps_first(implicit *of, problem *work) {
    of->taps_first = true;
    lay_out_input(of, work, true);
    of->taps_first = matrix_has_full_vectors(&work->matrices[A], true);
    lay_out_input(of, work, true);
    lay_out_weight(of, work);
}

/* Copies x so that its channels come last, and a group's fill whole vectors. */
static void pack_input(implicit *of, problem *work, plan *made) {
    const convolution *conv = of->conv;
    problem pixels = *work;
    matrix *x = &pixels.matrices[A];
    matrix_clear(x);
    pixels.m = conv->batch, pixels.k = conv->group_channels;
    x->columns = layout_of(pixels.k, of->x.channel);
    x->batch = layout_of(conv->groups, of->x.group);
    for (int d = MAX_SPATIAL - 1; d >= 0; d--) {
        layout_append(work->pool, &x->rows, conv->window.axes[d].input, of->x.spatial[d]);
        pixels.m *= conv->window.axes[d].input;
    }
    layout_append(work->pool, &x->rows, conv->batch, of->x.batch);
    int64_t stride = of->channels = plan_pack(&pixels, A, VECTOR_BYTES, made);
    for (int d = MAX_SPATIAL - 1; d >= 0; stride *= conv->window.axes[d--].input)
        of->x.spatial[d] = stride;
    of->x.channel = 1, of->x.batch = stride, of->x.group = x->batch.inner.stride;
    work->matrices[A].data = x->data;
    lay_out_input(of, work, true);
}

/* Copies the weight, with zeros for the channels that x has gained. */
static void pack_weight(const implicit *of, problem *work, plan *made) {
    const conv_strides stored = conv_strides_of(of->conv, B);
    const int64_t taps = work->k / of->conv->group_channels;
    problem filters = *work;
    matrix *weight = &filters.matrices[B];
    filters.n = work->n * taps, filters.k = of->conv->group_channels;
    weight->columns = layout_of(filters.k, stored.channel);
    weight->rows = layout_of(1, 0);
    append_taps(of, work->pool, &weight->rows, &stored);
    layout_append(work->pool, &weight->rows, work->n, stored.batch);
    work->k = taps * plan_pack(&filters, B, VECTOR_BYTES, made);
    weight->rows = layout_of(work->n, work->k);
    weight->columns = layout_of(work->k, 1);
    work->matrices[B] = *weight;
}

/* Whether 32-bit indices count the rows and values of k, also of the copies. */
static bool is_packable(const problem *work) {
    const int64_t most = INT32_MAX / 2 / VECTOR_BYTES;
    return work->k < most && work->call->extents[B].count < most &&
           work->call->extents[A].count / work->call->tensors[A]->shape[1] < INT32_MAX / 2;
}

static bool wants_vectors(const problem *work, const target *gpu, int kernel) {
    const bool pinned = kernel == KERNEL_MMA || is_wgmma(kernel);
    return work->matrices[A].window && (pinned || !kernel) && suits_tensor_cores(work, gpu) &&
           is_packable(work) && (pinned || problem_is_invariant(work) || !problem_is_tiny(work));
}

/* TMA takes no stride of 0 or less. */
static bool runs_forward(const layout *rows) {
    for (int d = 0; d < rows->count; d++)
        if (layout_mode(rows, d).extent > 1 && layout_mode(rows, d).stride <= 0) return false;
    return true;
}

/* In exact f32, a kernel has time to gather single elements. Where a group has few channels, that
 * costs less than a copy, and than the zeros that would pad them. */
static bool gathers_elements(const implicit *of, const problem *work) {
    enum { FEW_CHANNELS = 16 };
    return work->matrices[A].window && problem_is_exact(work) && work->matrices[A].size == 4 &&
           of->channels < FEW_CHANNELS;
}

/* Takes k in the order of the weight's memory, so that it needs no copy either. */
static void follow_weight(implicit *of, problem *work) {
    of->taps_first = work->matrices[B].columns.count > 1 && !problem_is_invariant(work);
    lay_out_input(of, work, true);
    lay_out_weight(of, work);
}

bool plan_implicit_product(const convolution *conv, const target *gpu, plan *made) {
    implicit of = {.conv = conv,
                   .x = conv_strides_of(conv, A),
                   .channels = conv->group_channels,
                   .pointwise = true};
    for (int d = 0; d < MAX_SPATIAL; d++)
        of.uneven |= conv->transposed && !has_like_phases(&conv->window.axes[d]);
    for (int d = 0; d < MAX_SPATIAL; d++) {
        const window_axis *axis = &conv->window.axes[d];
        if (!split_axis(&of, axis, &of.axes[d])) return plan_pass_over(made, UNLIKE_PHASES);
        of.form.clipped |= of.axes[d].rows * of.axes[d].phases != axis->output;
        of.pointwise &= !of.uneven && of.axes[d].taps == 1 && of.axes[d].rows == axis->input &&
                        of.axes[d].step == 1 && axis->before == 0;
    }
    if (of.form.clipped && made->tile.values[AT_SPLIT_K] > 1)
        return plan_pass_over(made, UNLIKE_PHASES);
    const tensor_extent *x = &conv->call->extents[A];
    if (x->high - x->low > LARGEST_X_BYTES || !lay_out_places(&of))
        return plan_pass_over(made, TOO_LARGE);
    mode_pool pool;
    problem work;
    problem_start(&work, &pool, conv->call);
    lay_out(&of, &work);
    if (!problem_is_small(&work)) return plan_pass_over(made, TOO_LARGE);

    if (made->tile.kernel == KERNEL_FEW_CHANNELS) return plan_few_channels(conv, &work, gpu, made);

    /* The order of an invariant op's sums must not depend on the stride between samples. */
    const bool invariant = problem_is_invariant(&work);
    const bool gathers = gathers_elements(&of, &work);
    const bool vectors = !gathers && wants_vectors(&work, gpu, made->tile.kernel);
    if (vectors && !invariant && !of.uneven && !matrix_has_full_vectors(&work.matrices[A], true))
        try_taps_first(&of, &work);
    if (tile_is_empty(&made->tile) && plan_few_channels(conv, &work, gpu, made)) return true;
    made->passed_over = NULL;

    const bool pads = conv->group_channels * work.matrices[A].size % VECTOR_BYTES != 0;
    if (gathers) {
        follow_weight(&of, &work);
    } else if (vectors && (!matrix_has_full_vectors(&work.matrices[A], true) ||
                           (invariant && (pads || !runs_forward(&work.matrices[A].rows))))) {
        pack_input(&of, &work, made);
        if (pads) pack_weight(&of, &work, made);
    }
    if (!try_im2col(&of, &work, gpu, made) && of.uneven) return plan_pass_over(made, UNLIKE_PHASES);
    /* No kernel is quick to find a weight's elements through several modes along k. */
    if (work.matrices[B].columns.count > 1 && is_packable(&work) &&
        worth_packing(&work, KERNEL_CORES, B, made->tile.kernel > KERNEL_CORES))
        plan_pack(&work, B, LINE_BYTES, made);
    if (made->tile.kernel == KERNEL_HALO) return plan_halo(&of, &work, gpu, made);
    if (tile_is_empty(&made->tile) && plan_halo(&of, &work, gpu, made)) return true;
    made->passed_over = NULL;
    if (of.form.clipped) made->tile.values[AT_SPLIT_K] = 1;
    if (is_better_transposed(&work)) problem_transpose(&work);
    return problem_is_small(&work) ? plan_product(&work, gpu, made)
                                   : plan_pass_over(made, TOO_LARGE);
}
