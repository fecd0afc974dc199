/* Describes a convolution's windows to TMA's im2col mode. */
#include "family/matmul/conv_implicit.h"

/* A tensor map wants a valid stride even for an axis of one element. */
static bool set_axis(tensor_map *map, int axis, int64_t extent, int64_t stride_bytes) {
    map->extents[axis] = extent;
    map->strides[axis - 1] = extent > 1 ? stride_bytes : TMA_ALIGNMENT;
    return extent < INT32_MAX / 2 && tma_takes_stride(map->strides[axis - 1]);
}

static bool describe_axes(implicit *of, int size, tensor_map *map) {
    const int64_t range = INT64_C(1) << im2col_bits(map->rank);
    int64_t phases = 1;
    int halves = 0;
    for (int d = 0; d < map->rank - 2; d++) {
        const int own = MAX_SPATIAL - 1 - d;
        const product_axis *axis = &of->axes[own];
        const window_axis *whole = &of->conv->window.axes[own];
        const int64_t input = whole->input;
        const int64_t reach = (axis->taps - 1) * axis->tap_step,
                      apart = axis->rows > 1 ? axis->step : 1;
        const int64_t lower = axis->first + min_i64(reach, 0),
                      upper = lower + (axis->rows - 1) * apart - (input - 1);
        if (!set_axis(map, 1 + d, input, of->x.spatial[own] * size) || apart > IM2COL_MOST_STEP ||
            min_i64(lower, upper) < -range / 2 || max_i64(lower, upper) >= range / 2 ||
            abs_i64(reach) + (axis->phases > 1) >= range)
            return false;
        map->walk.lower[d] = (int8_t)lower, map->walk.upper[d] = (int8_t)upper;
        map->walk.steps[d] = (int8_t)apart;
        of->form.im2col.im2col_axes[d] =
            (Im2colAxis){.rows = make_divisor(axis->rows, false),
                         .taps = make_divisor(weight_taps(of, own), false),
                         .phases = make_divisor(of->uneven ? axis->phases : 1, false),
                         .lower = (int32_t)lower,
                         .step = (int32_t)apart,
                         .first_offset = (int32_t)(axis->first - lower),
                         .tap_step = (int32_t)axis->tap_step,
                         .half = axis->halved ? 1 << halves++ : 0,
                         .before = of->uneven ? (int32_t)(whole->before % axis->phases) : 0,
                         .long_phases = (int32_t)(whole->output - (axis->rows - 1) * axis->phases)};
        phases *= axis->phases;
    }
    of->form.im2col.group_batches = make_divisor(phases, false);
    return true;
}

/* The next group is more samples, as in a packed copy; or more channels, if no line then reaches
 * into it. */
static bool describe_groups(implicit *of, int size, tensor_map *map) {
    const int64_t groups = of->conv->groups, samples = of->conv->batch;
    const bool as_channels = of->x.group == of->channels && of->channels * size % LINE_BYTES == 0;
    if (!as_channels && groups > 1 && samples > 1 && of->x.group != samples * of->x.batch)
        return false;
    map->extents[0] = of->channels * (as_channels ? groups : 1);
    of->form.im2col.group_channels = as_channels ? (int32_t)of->channels : 0;
    of->form.im2col.group_samples = as_channels ? 0 : (int32_t)samples;
    return map->extents[0] < INT32_MAX / 2 &&
           set_axis(map, map->rank - 1, samples * (as_channels ? 1 : groups),
                    (as_channels || samples > 1 ? of->x.batch : of->x.group) * size);
}

/* For a weight whose k is one run of elements. */
static void number_taps(implicit *of, problem *work) {
    int64_t taps = 1;
    for (int d = 0; d < MAX_SPATIAL; taps *= weight_taps(of, MAX_SPATIAL - 1 - d++))
        of->form.im2col.im2col_axes[d].pitch = (int32_t)taps;
    of->form.weight_taps = (Mode){taps, of->channels * work->matrices[B].size};
    work->matrices[B].columns = layout_of(of->channels, 1);
}

/* Spares a copy of any other weight with its input or output channels last, such as that of a
 * transposed convolution. Its taps lie whole numbers of some unit apart. */
static bool map_weight(implicit *of, problem *work, const tile *wanted) {
    const conv_strides stored = conv_strides_of(of->conv, B);
    matrix weight = work->matrices[B];
    if (weight.data.source == SOURCE_SCRATCH) return false;
    int64_t unit = 0, reach = 0;
    for (int d = 0; d < MAX_SPATIAL; d++) {
        const int64_t size = of->conv->window.axes[d].size;
        if (size > 1 && stored.spatial[d] <= 0) return false;
        if (size > 1) unit = common_divisor(unit, stored.spatial[d]);
        reach += (size - 1) * stored.spatial[d];
        weight.data.offset -= early_taps(of, d) * stored.spatial[d] * weight.size;
    }
    if (unit == 0) unit = TMA_ALIGNMENT / weight.size;
    weight.columns = layout_of(of->channels, stored.channel);
    weight.batch = batch_layout(of, work->pool, &stored, AS_MAPPED_WEIGHT);
    const bool takes_n_major = weight.size == 2 && wanted->values[AT_N] % WGMMA_M == 0;
    if (!tma_takes_stride(unit * weight.size) || reach / unit >= INT32_MAX / 4 ||
        !(takes_n_major || matrix_runs_along_rows(&weight)) || !wgmma_reads(&weight))
        return false;
    for (int d = 0; d < MAX_SPATIAL; d++) {
        Im2colAxis *axis = &of->form.im2col.im2col_axes[MAX_SPATIAL - 1 - d];
        const int64_t pitch = stored.spatial[d] / unit;
        axis->pitch = weight_taps(of, d) > 1 ? (int32_t)(tap_spacing(of, d) * pitch) : 0;
        axis->early = (int32_t)(early_taps(of, d) * pitch);
    }
    of->form.weight_taps = (Mode){reach / unit + 1, unit * weight.size};
    work->matrices[B] = weight;
    return true;
}

static bool will_use_wgmma(const problem *work, const target *gpu, const tile *wanted) {
    return has_wgmma(gpu) && suits_tensor_cores(work, gpu) && !problem_is_exact(work) &&
           (wanted->kernel ? is_wgmma(wanted->kernel)
                           : !wgmma_kernel.limit(wanted->values, work->matrices[A].size));
}

/* TMA takes as long for a short line as for a whole one, so it loads no pixels with fewer bytes of
 * a group's channels than this. It takes somewhat shorter ones for the kernels that cannot gather.
 */
static int least_pixel_bytes(int size, int kernel) {
    const bool may_gather = size == 2 && kernel != KERNEL_HALO && kernel != KERNEL_PINGPONG;
    return may_gather ? LINE_BYTES / 2 : 3 * VECTOR_BYTES;
}

bool try_im2col(implicit *of, problem *work, const target *gpu, plan *made) {
    const matrix *x = &work->matrices[A], *weight = &work->matrices[B];
    const int line = LINE_BYTES / x->size;
    const int64_t pixel_bytes = of->channels * x->size,
                  tap_k = divide_up(of->channels, line) * line,
                  taps = of->axes[0].taps * of->axes[1].taps * of->axes[2].taps;
    if (!x->window || of->taps_first || of->x.channel != 1 ||
        (pixel_bytes < least_pixel_bytes(x->size, made->tile.kernel) && !of->uneven) ||
        pixel_bytes % VECTOR_BYTES != 0 || !wgmma_reads(x) || taps * tap_k > INT32_MAX / 2 ||
        !will_use_wgmma(work, gpu, &made->tile))
        return false;
    /* A call that is gathered must give the same bits, so each wgmma needs the same values of k. */
    if (problem_is_invariant(work) && (x->size != 2 || of->channels % 16 != 0 || of->uneven))
        return false;

    tensor_map map = {.data = x->data,
                      .rank = of->conv->window.rank == MAX_SPATIAL ? 5 : 4,
                      .swizzle_bytes = LINE_BYTES,
                      .type = x->dtype == KILN_F32 ? TMA_TF32 : dtype_table[x->dtype].tma,
                      .im2col = true,
                      .walk.channels = (int16_t)line};
    if (!describe_axes(of, x->size, &map) || !describe_groups(of, x->size, &map)) return false;
    if (weight->columns.count == 1 && weight->columns.inner.stride == 1 && wgmma_reads(weight)) {
        number_taps(of, work);
    } else if (!map_weight(of, work, &made->tile)) {
        if (!worth_packing(work, KERNEL_WGMMA, B, made->tile.kernel)) return false;
        plan_pack(work, B, LINE_BYTES, made);
        number_taps(of, work);
    }
    of->form.map = map;
    of->form.im2col.tap_k = make_divisor(tap_k, false);
    work->k = taps * tap_k;
    if (of->uneven) made->tile.values[AT_SPLIT_K] = 1;
    return true;
}
