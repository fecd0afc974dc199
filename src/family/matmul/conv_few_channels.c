/* Plans the direct convolution of templates/matmul/few_channels.cu. */
#include "family/matmul/conv_implicit.h"

enum {
    THREADS = 128,
    OUTPUTS = 128, /* in a rectangle, at most */
    WIDEST_TILE = 64,
    MOST_FEW_CHANNELS = 32,
    MOST_FILTER_BYTES = PORTABLE_SHARED_BYTES * 2 / 3,
};

static const strategy few_channels = {"few_channels", "matmul/few_channels.cu", "conv_few_channels",
                                      .pdl = true};

static const char *limit(const int32_t *values, int size) {
    (void)size;
    return has_any_value(values) ? "few_channels has no values" : NULL;
}

const matmul_kernel few_channels_kernel = {.limit = limit};

static const char *find_obstacle(const convolution *conv, const problem *work, const target *gpu) {
    if (conv->transposed || conv->window.rank == MAX_SPATIAL || !work->matrices[A].window ||
        conv->group_channels > MOST_FEW_CHANNELS)
        return NOT_FEW_CHANNELS;
    if (work->matrices[A].size != 2 || !suits_tensor_cores(work, gpu))
        return "its kernel does not multiply these types";
    if (!conv_has_short_axes(conv)) return TOO_LARGE;
    return work->batches * divide_up(work->n, 8) > MAX_BLOCKS ? TOO_LARGE : NULL;
}

static int64_t staged_inputs(const window_axis *axis, int64_t outputs) {
    return (outputs - 1) * axis->stride + window_span(axis);
}

/* The rectangle with the least work in all, where an output counts as eight staged quads. Gives
 * the quads that it stages, or 0 if none fits the room. */
static int64_t choose_rectangle(const window_axis *const axes[2], int64_t quads, int64_t room,
                                int64_t outputs[2]) {
    int64_t best = 0, least_work = INT64_MAX;
    for (int64_t most = OUTPUTS; most >= 8; most /= 2) {
        const int64_t width = min_i64(most, axes[0]->output),
                      height = min_i64(OUTPUTS / width, axes[1]->output);
        const int64_t pixels = staged_inputs(axes[0], width) * staged_inputs(axes[1], height);
        if (pixels > room / QUAD_BYTES / quads) continue;
        const int64_t work = divide_up(axes[0]->output, width) *
                             divide_up(axes[1]->output, height) * (pixels * quads + 8 * OUTPUTS);
        if (work >= least_work) continue;
        least_work = work, best = pixels * quads;
        outputs[0] = width, outputs[1] = height;
    }
    return best;
}

static HaloAxis describe_axis(const window_axis *axis, int64_t outputs, int64_t x_stride,
                              int64_t weight_stride) {
    return (HaloAxis){.tile = make_divisor(outputs, false),
                      .staged = make_divisor(staged_inputs(axis, outputs), false),
                      .tiles = make_divisor(divide_up(axis->output, outputs), false),
                      .taps = make_divisor(axis->size, false),
                      .x_stride = x_stride,
                      .weight_stride = weight_stride,
                      .input = (int32_t)axis->input,
                      .output = (int32_t)axis->output,
                      .stride = (int32_t)axis->stride,
                      .dilation = (int32_t)axis->dilation,
                      .before = (int32_t)axis->before};
}

static bool has_quads(const convolution *conv, const conv_strides *x, const matrix *stored) {
    const int64_t bits = stored->data.offset / stored->size | conv->group_channels | x->batch |
                         x->group | x->spatial[1] | x->spatial[2];
    return x->channel == 1 && bits % 4 == 0;
}

/* Each block stages its filters before it starts, and each tile of filters stages the inputs anew.
 * That is soon slower than an implicit product, unless that one would have to pack x. An invariant
 * op's kernel depends on neither the layout nor the batch. */
static bool beats_product(const convolution *conv, const problem *work, const target *gpu,
                          int64_t column_tiles) {
    const few_channels_limits *limits = &arch_facts_of(gpu->arch)->fitted->few_channels;
    /* TMA loads the windows of so many channels. */
    if (conv->group_channels == MOST_FEW_CHANNELS && column_tiles > 1) return false;
    const double channels = (double)(column_tiles * conv->group_channels);
    if (problem_is_invariant(work) || problem_is_tiny(work) ||
        !matrix_has_full_vectors(&work->matrices[A], true))
        return channels <= limits->staged_channels;
    const int64_t strides = conv->window.axes[1].stride * conv->window.axes[2].stride;
    return channels * (double)strides <= limits->staged_inputs &&
           (double)(work->m * work->batches) >= limits->least_rows * (double)(work->n * work->k);
}

static bool has_planes(const matrix *out) {
    return 4 * out->size <= VECTOR_BYTES && matrix_has_vectors(out, false, 4);
}

bool plan_few_channels(const convolution *conv, const problem *given, const target *gpu,
                       plan *made) {
    const char *obstacle = find_obstacle(conv, given, gpu);
    if (obstacle) return plan_pass_over(made, obstacle);
    const window_axis *const axes[] = {&conv->window.axes[2], &conv->window.axes[1]};
    const int64_t quads = divide_up(conv->group_channels, 4);
    const int steps = (int)min_i64(divide_up(conv_taps(conv) * quads, 4), PORTABLE_SHARED_BYTES);
    tile_config config = plain_config(OUTPUTS, 8, 1);
    while (config.n < min_i64(given->n, WIDEST_TILE) &&
           few_channels_filter_bytes(steps, 2 * config.n) <= MOST_FILTER_BYTES)
        config.n *= 2;
    const int64_t column_tiles = divide_up(given->n, config.n);
    if (!made->tile.kernel && !beats_product(conv, given, gpu, column_tiles)) return false;
    const int filter_bytes = few_channels_filter_bytes(steps, config.n);
    int64_t outputs[2] = {0};
    const int64_t staged =
        choose_rectangle(axes, quads, PORTABLE_SHARED_BYTES - filter_bytes, outputs);
    if (!staged) return plan_pass_over(made, "the filter is too large for its kernel");
    const int shared_bytes = filter_bytes + (int)staged * QUAD_BYTES;

    const conv_strides x = conv_strides_of(conv, A), weight = conv_strides_of(conv, B);
    const int64_t rectangles = conv->batch * divide_up(axes[0]->output, outputs[0]) *
                               divide_up(axes[1]->output, outputs[1]);
    const int64_t resident = gpu->sm_count * min_i64(arch_facts_of(gpu->arch)->shared_bytes /
                                                         (shared_bytes + RESERVED_SHARED_BYTES),
                                                     FEW_CHANNELS_BLOCKS);
    const int64_t at_once =
        min_i64(max_i64(resident / (column_tiles * conv->groups), 1), rectangles);

    problem work = *given;
    matrix_clear(&work.matrices[A]);
    matrix_clear(&work.matrices[B]);
    made->tile = (tile){.kernel = KERNEL_FEW_CHANNELS};
    plan_add_step(made, &few_channels, conv->call, at_once * column_tiles * conv->groups, THREADS);
    step_add_problem(made, &work, &config, few_channels_run(config.n));
    made->steps[0].shared_bytes = (uint32_t)shared_bytes;
    STEP_CONSTANTS(made, FEW_CHANNELS_CONSTANTS, .CHANNELS = (int32_t)conv->group_channels,
                   .X_IN_VECTORS = has_quads(conv, &x, &work.matrices[A]),
                   .OUT_IN_PLANES =
                       axes[0]->output % 4 == 0 && has_planes(&work.matrices[work.out]));
    STEP_PARAMS(made, FewChannelsParams,
                .halo_axes = {describe_axis(axes[0], outputs[0], x.spatial[2], weight.spatial[2]),
                              describe_axis(axes[1], outputs[1], x.spatial[1], weight.spatial[1])},
                .column_tiles = make_divisor(column_tiles, false),
                .groups = make_divisor(conv->groups, false), .x_batch_stride = x.batch,
                .x_group_stride = x.group, .x_channel_stride = x.channel,
                .weight_group_stride = weight.group, .weight_out_stride = weight.batch,
                .weight_in_stride = weight.channel, .rectangles = (int32_t)rectangles,
                .rectangles_at_once = (int32_t)at_once, .steps = steps);
    step_add_matrices(made, &work, &config);
    return true;
}
