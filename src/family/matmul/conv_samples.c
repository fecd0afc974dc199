#include "family/matmul/conv.h"

typedef enum sample_layout { CHANNELS_LAST, CHANNELS_FIRST, REVERSED, SPREAD } sample_layout;

/* The spec decides the groups and the strides, and its lists the count of spatial axes. */
typedef struct conv_sample {
    int64_t batch, channels, outputs; /* the channels are a group's */
    int64_t extent, size;             /* along the last axis; the earlier ones have less */
    int rank;
    sample_layout layout;
    bool no_bias;
    int offset;
} conv_sample;

static void give_shape(workload *sample, const spec *op, int index, const kiln_tensor *shape,
                       const conv_sample *sizes) {
    kiln_tensor *tensor = workload_shape(sample, op, index, shape->rank, shape->shape);
    if (sizes->layout != CHANNELS_FIRST) {
        int64_t stride = max_i64(shape->shape[1], 1);
        tensor->strides[1] = 1;
        for (int axis = shape->rank - 1; axis >= FIRST_SPATIAL; stride *= shape->shape[axis--])
            tensor->strides[axis] = stride;
    }
    if (sizes->layout == REVERSED) bend_reverse(tensor);
    if (sizes->layout == SPREAD) bend_spread(tensor);
    workload_misalign(tensor, sizes->offset);
}

static int spatial_rank(const window_keys *keys, int otherwise) {
    const int listed = keys->stride.listed | keys->before.listed | keys->dilation.listed |
                       keys->output_padding.listed;
    return listed ? listed : otherwise;
}

/* Large calls are square. In a transposed one, the filter is a whole number of strides. */
static void shape_factors(const sampler *from, const conv_sample *sizes, kiln_tensor *x,
                          kiln_tensor *weight) {
    const matmul_settings *settings = matmul_of(from->spec);
    const window_keys *keys = &settings->window;
    const int rank = spatial_rank(keys, sizes->rank);
    const int64_t shares[] = {sizes->outputs, sizes->channels};
    *x = (kiln_tensor){.rank = FIRST_SPATIAL + rank,
                       .shape = {sizes->batch, settings->groups * sizes->channels}};
    *weight = (kiln_tensor){
        .rank = x->rank,
        .shape = {settings->groups * shares[settings->transposed], shares[!settings->transposed]}};
    for (int i = 0; i < rank; i++) {
        const bool cut = from->kind == SAMPLE_AWKWARD ? i + 1 < rank : i + 2 < rank;
        const int64_t stride = keys->stride.values[i];
        int64_t size = cut ? min_i64(sizes->size, 2 + i) : sizes->size;
        if (settings->transposed && sizes->layout != SPREAD)
            size = divide_up(size, stride) * stride;
        const int64_t padding = keys->before.values[i] + keys->after.values[i];
        const int64_t least =
            settings->transposed ? padding / stride + 2 : (size - 1) * keys->dilation.values[i] + 1;
        x->shape[FIRST_SPATIAL + i] = max_i64(cut ? 3 + 2 * i : sizes->extent, least);
        weight->shape[FIRST_SPATIAL + i] = size;
    }
}

/* The epilogue's inputs are whole, as a residual is; in turn, some have one value a channel. */
static void offer(sampler *from, conv_sample sizes) {
    const spec *op = from->spec;
    const matmul_settings *settings = matmul_of(op);
    kiln_tensor x, weight, out;
    window bound;
    shape_factors(from, &sizes, &x, &weight);
    if (window_bind(&settings->window, &x, weight.shape + FIRST_SPATIAL, settings->transposed,
                    &bound) != KILN_OK)
        return;
    window_output(&bound, sizes.batch, settings->groups * sizes.outputs, &out);
    workload sample;
    sample_start(from, &sample);
    give_shape(&sample, op, A, &x, &sizes);
    give_shape(&sample, op, B, &weight, &sizes);
    give_shape(&sample, op, op->input_count, &out, &sizes);
    if (!sizes.no_bias) workload_shape(&sample, op, bias_index(op), 1, out.shape + 1);
    for (int i = bias_index(op) + 1; i < op->input_count; i++) {
        if (from->kind == SAMPLE_AWKWARD && (from->serial + (unsigned)i) % 2)
            workload_shape(&sample, op, i, out.rank - 1, (const int64_t[]){out.shape[1], 1, 1, 1});
        else
            give_shape(&sample, op, i, &out, &sizes);
    }
    sample_offer(from, &sample);
}

/* A spec with this many groups is taken to be depthwise. */
static bool has_many_groups(const sampler *from) { return matmul_of(from->spec)->groups >= 16; }

/* Here the extent is about the output's. A long stride is taken to cut an image into patches. */
static void offer_layer(sampler *from, conv_sample sizes) {
    enum { LEAST_PATCH = 4, COLOURS = 3, IMAGE = 224 };
    const matmul_settings *settings = matmul_of(from->spec);
    const int64_t stride = settings->transposed ? 1 : settings->window.stride.values[0];
    if (stride >= LEAST_PATCH)
        sizes.channels = COLOURS, sizes.size = stride, sizes.extent = divide_up(IMAGE, stride),
        sizes.batch *= 4;
    sizes.channels = has_many_groups(from) ? 1 : divide_up(sizes.channels, settings->groups);
    sizes.outputs = has_many_groups(from) ? 1 : divide_up(sizes.outputs, settings->groups);
    sizes.rank = 2;
    if (spatial_rank(&settings->window, 2) == 1) sizes.extent *= sizes.extent;
    sizes.extent *= stride;
    offer(from, sizes);
}

void conv_typical(sampler *from) { offer_layer(from, (conv_sample){32, 256, 256, 32, .size = 3}); }

/* A depthwise kernel has its filter's width compiled in. */
void conv_usual(sampler *from) {
    static const conv_sample layers[] = {
        {32, 64, 64, 64, .size = 3},
        {32, 128, 128, 64, .size = 3},
        {128, 256, 256, 16, .size = 3},
        {1, 256, 256, 16, .size = 3},
        {32, 256, 512, 32, .size = 1},
        {4, 256, 256, 256, .size = 3},
        {16, 768, 768, 16, .size = 3},
        {32, 3, 64, 128, .size = 7},
        {32, 128, 128, 32, .size = 3, .layout = CHANNELS_FIRST},
        {8, 24, 256, 56, .size = 3},
        {8, 24, 256, 56, .size = 3, .layout = CHANNELS_FIRST},
    };
    static const int64_t widths[] = {3, 4, 5, 7};
    static const int64_t images[][2] = {{32, 32}, {32, 28}, {1, 7}}; /* batch and extent */
    conv_typical(from);
    for (size_t i = 0; i < COUNT_OF(layers) && !has_many_groups(from); i++)
        offer_layer(from, layers[i]);
    for (size_t i = 0; i < 2 * COUNT_OF(widths) && has_many_groups(from); i++)
        for (size_t j = 0; j < COUNT_OF(images); j++)
            offer_layer(from, (conv_sample){images[j][0], 1, 1, images[j][1], widths[i / 2],
                                            .layout = i % 2 ? CHANNELS_FIRST : CHANNELS_LAST});
}

void conv_awkward(sampler *from) {
    static const conv_sample samples[] = {
        {0, 8, 8, 5, 3, .rank = 2},
        {2, 8, 0, 5, 3, .rank = 2},
        {2, 0, 5, 5, 3, .rank = 1},
        {1, 1, 1, 1, 1, .rank = 1},
        {2, 1, 1, 21, 3, .rank = 2},
        {2, 1, 1, 40, 4, .rank = 1, .layout = CHANNELS_FIRST, .no_bias = true},
        {3, 16, 24, 13, 3, .rank = 2},
        {2, 3, 9, 19, 5, .rank = 2, .no_bias = true},
        {2, 24, 40, 11, 1, .rank = 2},
        {2, 24, 16, 16, 1, .rank = 2, .layout = CHANNELS_FIRST},
        {2, 10, 7, 9, 3, .rank = 3, .layout = CHANNELS_FIRST},
        {2, 72, 66, 70, 2, .rank = 1},
        {2, 5, 6, 9, 3, .rank = 2, .layout = REVERSED},
        {1, 8, 8, 9, 3, .rank = 2, .layout = SPREAD},
        {2, 8, 8, 6, 2, .rank = 3, .offset = 1},
    };
    for (size_t i = 0; i < COUNT_OF(samples); i++) {
        conv_sample sizes = samples[i];
        if (has_many_groups(from)) {
            sizes.channels = min_i64(sizes.channels, 1 + (i % 4 == 3));
            sizes.outputs = min_i64(sizes.outputs, 1 + (i % 4 == 3));
        }
        offer(from, sizes);
    }
}
