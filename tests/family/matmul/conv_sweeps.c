/* Seeded random convolutions on each kernel, and the plans that real layers get. */
#include "family/matmul/conv.h"
#include "tile_sweep.h"

typedef struct random_axis {
    int64_t input, size, stride, dilation, before, after, output_padding;
} random_axis;

/* The fast kernels take a transposed axis whose phases are alike. */
static random_axis make_axis(bool transposed, bool any, int64_t longest, uint64_t *seed) {
    static const int64_t sizes[] = {1, 1, 2, 3, 3, 4}, steps[] = {1, 1, 1, 2, 2, 3},
                         pads[] = {0, 0, 1, 1, 2, 5};
    random_axis axis = {.size = PICK(seed, sizes),
                        .stride = PICK(seed, steps),
                        .dilation = PICK(seed, steps),
                        .before = PICK(seed, pads),
                        .after = PICK(seed, pads)};
    if (transposed && !any && axis.stride > 1) {
        axis.stride += axis.stride == 3 && *seed % 2;
        axis.dilation = 1;
        axis.size = (1 + axis.size % 2) * axis.stride;
        axis.before = axis.after =
            axis.before % 3 * (axis.stride % 2 ? axis.stride : axis.stride / 2);
    }
    if (transposed && any)
        axis.output_padding = (int64_t)(random_next(seed) % (uint64_t)axis.stride);
    const int64_t padding = axis.before + axis.after, span = (axis.size - 1) * axis.dilation + 1;
    const int64_t least =
        transposed ? divide_up(padding + 1 - span, axis.stride) + 1 : span - padding;
    axis.input = max_i64(least, 1) + (int64_t)(random_next(seed) % (uint64_t)longest);
    return axis;
}

/* So that each phase's outputs are one to three whole patches. */
static void fit_patches(random_axis *axis, bool transposed, bool down) {
    if (!transposed) axis->stride = 1, axis->before %= 3, axis->after %= 3;
    if (down) axis->dilation = 1, axis->size *= 1 + (axis->size == axis->stride);
    const int64_t outputs = PATCH_EDGE * (1 + axis->input % 3) * axis->stride,
                  trimmed = (axis->size - 1) * axis->dilation - axis->before - axis->after;
    axis->input = transposed ? (outputs - 1 - trimmed) / axis->stride + 1 : outputs + trimmed;
    if (axis->input < 1) axis->input += 2L * PATCH_EDGE;
}

static void shape_at_random(workload *sample, const spec *op, int index, int rank,
                            const int64_t *shape, bool channels_last, uint64_t *seed) {
    kiln_tensor *tensor = workload_shape(sample, op, index, rank, shape);
    const uint64_t bits = random_next(seed);
    if (channels_last != (bits % 8 == 0)) {
        int64_t stride = shape[1] + (bits / 8 % 8 == 0 ? 4 : 0);
        tensor->strides[1] = 1;
        for (int axis = rank - 1; axis >= 0; axis--)
            if (axis != 1) tensor->strides[axis] = stride, stride *= shape[axis];
    }
    if (bits / 64 % 16 == 0) bend_reverse(tensor);
    if (bits / 1024 % 16 == 0) workload_misalign(tensor, 1 + (int64_t)(bits >> 20 & 7));
}

static void print_axes(text *fields, const random_axis *axes, int rank, bool transposed) {
    static const char *const keys[] = {"stride", "dilation", "padding", "output_padding"};
    for (int key = 0; key < 3 + transposed; key++) {
        text_format(fields, ", '%s': [", keys[key]);
        for (const random_axis *axis = axes; axis < axes + rank; axis++) {
            const int64_t values[] = {axis->stride, axis->dilation, axis->before,
                                      axis->output_padding};
            text_format(fields, key == 2 ? "[%d, " : "%d", (int)values[key]);
            if (key == 2) text_format(fields, "%d]", (int)axis->after);
            text_add(fields, axis + 1 < axes + rank ? ", " : "]");
        }
    }
}

typedef struct random_layer {
    const char *kernel, *precision, *epilogue;
    kiln_dtype dtype;
    bool transposed, channels_last, split, biased;
    int rank;
    int64_t batch, groups, channels, outputs; /* the last two of a group */
    random_axis axes[MAX_SPATIAL];
} random_layer;

/* Gives whether the kernel takes it. */
static bool try_layer(const random_layer *of, uint64_t seed, bool run) {
    const int rank = FIRST_SPATIAL + of->rank;
    const int64_t shares[] = {of->outputs, of->channels};
    int64_t x[KILN_MAX_RANK] = {of->batch, of->groups * of->channels};
    int64_t weight[KILN_MAX_RANK] = {of->groups * shares[of->transposed], shares[!of->transposed]};
    for (int i = 0; i < of->rank; i++)
        x[FIRST_SPATIAL + i] = of->axes[i].input, weight[FIRST_SPATIAL + i] = of->axes[i].size;

    text fields = {0};
    text_format(&fields,
                "{'precision': '%s', 'inputs': [{'name': 'skip'}], 'epilogue': '%s', 'groups': %d, "
                "'tile': {'kernel': '%s'%s}",
                of->precision, of->epilogue, (int)of->groups, of->kernel,
                of->split ? ", 'split_k': 2" : "");
    print_axes(&fields, of->axes, of->rank, of->transposed);
    text_add(&fields, "}");
    kiln_op *op = load_op(context, of->transposed ? "conv_transpose" : "conv", fields.data);

    workload sample;
    window bound;
    kiln_tensor out;
    workload_start(&sample, op->spec, of->dtype);
    shape_at_random(&sample, op->spec, A, rank, x, of->channels_last, &seed);
    shape_at_random(&sample, op->spec, B, rank, weight, of->channels_last, &seed);
    assert_ok(window_bind(&matmul_of(op->spec)->window, &sample.tensors[A], weight + FIRST_SPATIAL,
                          of->transposed, &bound));
    window_output(&bound, of->batch, of->groups * of->outputs, &out);
    if (of->biased) workload_shape(&sample, op->spec, 2, 1, out.shape + 1);
    for (int i = 3; i <= 4; i++)
        shape_at_random(&sample, op->spec, i, out.rank, out.shape, of->channels_last, &seed);
    if (run) check_workload(op, fields.data, &sample, seed);
    const bool taken = plans_kernel(op, &sample, of->kernel);
    text_free(&fields);
    kiln_op_free(op);
    return taken;
}

static bool try_random_call(const char *kernel, uint64_t seed, bool run) {
    static const int64_t channels[] = {1, 3, 4, 8, 16, 24, 64, 64, 72},
                         outputs[] = {1, 5, 8, 16, 40, 72};
    static const int64_t few[] = {1, 1, 2, 3}, many[] = {1, 3, 6, 8, 20}, longest[] = {70, 11, 4};
    static const kiln_dtype dtypes[] = {KILN_F16, KILN_BF16, KILN_F32, KILN_F64};
    static const char *const epilogues[] = {"acc", "relu(acc + skip)",
                                            "acc * skip + index(1) - index(-1)"};
    const uint64_t bits = random_next(&seed);
    const bool general = kernel[0] == 'g', depthwise = kernel[0] == 'd';
    const bool direct = strcmp(kernel, "few_channels") == 0;
    const bool halo = kernel[0] == 'h', hopper = halo || kernel[0] == 'w';
    const bool plain = !direct && strchr("fs", kernel[0]),
               pointwise = plain || (!halo && !(bits >> 8 & 7));
    random_layer layer = {
        .kernel = kernel,
        .precision = hopper || (kernel[0] == 'm' && !(bits >> 30 & 3)) ? "tf32" : "exact",
        .dtype = dtypes[(bits >> 16) % (direct ? 2 : 4 - hopper)],
        .transposed = !depthwise && !direct && bits % 3 == 0,
        .channels_last = bits >> 4 & 3,
        .split = !general && !depthwise && !direct && !halo && !plain && (bits >> 12 & 3) == 0,
        .biased = bits >> 24 & 1};
    layer.rank = halo ? 2 : 1 + (int)(random_next(&seed) % (MAX_SPATIAL - direct));
    layer.groups = depthwise ? PICK(&seed, many) : PICK(&seed, few);
    layer.outputs = depthwise ? 1 : PICK(&seed, outputs);
    layer.channels = depthwise ? 1 : PICK(&seed, channels) % (direct ? 23 : 99) + 24 * halo;
    layer.batch = PICK(&seed, few);
    for (int i = 0; i < layer.rank; i++) {
        random_axis *axis = &layer.axes[i];
        *axis = make_axis(layer.transposed, general, longest[layer.rank - 1], &seed);
        /* TMA's im2col mode takes phases with unequal counts of taps too. */
        if (kernel[0] == 'w' && layer.transposed && axis->stride > 1 && bits >> 28 & 1) {
            axis->size += 1, axis->before += (int64_t)(bits >> 29 & 1);
            axis->output_padding = (axis->stride - 1 + (int64_t)(bits >> 29 & 1)) % axis->stride;
            axis->input += 1;
        }
        if (halo) fit_patches(axis, layer.transposed, i == 0);
        if (pointwise) *axis = (random_axis){axis->input, 1, 1, 1, 0, 0, 0};
    }
    layer.epilogue = PICK(&seed, epilogues);
    return try_layer(&layer, seed, run);
}

static void random_calls_match_the_reference(void **state) {
    (void)state;
    static const char *const kernels[] = {"general",  "cores", "mma",          "wgmma", "depthwise",
                                          "few_rows", "small", "few_channels", "halo"};
    check_random_calls(try_random_call, kernels, COUNT_OF(kernels), on_gpu || full ? 540 : 54, 60);
}

typedef struct layer {
    const char *op, *fields;
    int64_t x[4], weight[4];
    bool channels_first;
    const char *steps;
} layer;

static void real_layers_get_the_expected_kernels(void **state) {
    (void)state;
    static const layer layers[] = {
        {"conv", "{'padding': 1}", {128, 64, 56, 56}, {64, 64, 3, 3}, false, "halo "},
        {"conv", "{'padding': 1}", {128, 64, 56, 56}, {64, 64, 3, 3}, true, "pack pack halo "},
        {"conv", "{}", {128, 256, 56, 56}, {64, 256, 1, 1}, false, "pingpong "},
        {"conv", "{}", {128, 256, 56, 56}, {64, 256, 1, 1}, true, "wgmma "},
        {"conv",
         "{'padding': 3, 'stride': 2}",
         {128, 3, 224, 224},
         {64, 3, 7, 7},
         false,
         "few_channels "},
        {"conv", "{'stride': 16}", {64, 3, 224, 224}, {768, 3, 16, 16}, false, "wgmma "},
        {"conv", "{'stride': 16}", {64, 3, 224, 224}, {768, 3, 16, 16}, true, "wgmma "},
        {"conv",
         "{'padding': 3, 'groups': 192}",
         {64, 192, 28, 28},
         {192, 1, 7, 7},
         false,
         "depthwise "},
        {"conv",
         "{'padding': 1, 'stride': 2, 'groups': 144}",
         {64, 144, 56, 56},
         {144, 1, 3, 3},
         false,
         "depthwise "},
        {"conv",
         "{'padding': 1, 'groups': 1152}",
         {1, 1152, 7, 7},
         {1152, 1, 3, 3},
         false,
         "depthwise "},
        {"conv",
         "{'padding': 3, 'groups': 192}",
         {64, 192, 28, 28},
         {192, 1, 7, 7},
         true,
         "depthwise "},
        {"conv_transpose",
         "{'padding': 1, 'stride': 2}",
         {32, 256, 32, 32},
         {256, 128, 4, 4},
         false,
         "wgmma "},
        {"conv_transpose",
         "{'padding': 1, 'stride': 2}",
         {32, 256, 32, 32},
         {256, 128, 4, 4},
         true,
         "pack pack wgmma "},
        {"conv_transpose",
         "{'padding': 1, 'stride': 2, 'output_padding': 1}",
         {32, 256, 32, 32},
         {256, 128, 3, 3},
         false,
         "wgmma "},
        {"conv_transpose",
         "{'padding': 1, 'stride': 2}",
         {32, 64, 64, 64},
         {64, 3, 4, 4},
         false,
         "pack halo "},
        {"conv",
         "{'padding': 1, 'batch_invariant': true}",
         {1, 64, 8, 8},
         {64, 64, 3, 3},
         false,
         "halo "},
        {"conv", "{}", {128, 32, 112, 112}, {16, 32, 1, 1}, false, "short_k "},
        {"conv", "{}", {128, 32, 112, 112}, {16, 32, 1, 1}, true, "pingpong "},
        {"conv", "{}", {128, 16, 28, 28}, {100, 16, 1, 1}, false, "wgmma "},
        {"conv", "{}", {128, 40, 28, 28}, {240, 40, 1, 1}, false, "wgmma "},
        {"conv_transpose", "{'stride': 2}", {32, 256, 32, 32}, {256, 128, 3, 3}, false, "wgmma "},
    };
    for (const layer *row = layers; row < layers + COUNT_OF(layers); row++) {
        kiln_op *op = load_op(context, row->op, row->fields);
        workload sample;
        workload_start(&sample, op->spec, KILN_BF16);
        for (int side = A; side <= B; side++) {
            const int64_t *shape = side == A ? row->x : row->weight;
            int64_t *strides = workload_shape(&sample, op->spec, side, 4, shape)->strides;
            if (!row->channels_first)
                strides[1] = 1, strides[2] = shape[3] * shape[1], strides[3] = shape[1];
        }
        assert_ok(call_complete_workload(op->spec, &sample));
        call bound;
        plan steps;
        text names = {0};
        assert_ok(call_bind_workload(op->spec, &sample, &bound));
        plan_call(&bound, &(target){.arch = 90, .sm_count = 132}, &steps);
        for (int s = 0; s < steps.step_count; s++)
            text_format(&names, "%s ", steps.steps[s].kernel.strategy->name);
        if (strcmp(text_string(&names), row->steps) != 0)
            fail_msg("layer %d gets %s", (int)(row - layers), text_string(&names));
        text_free(&names);
        kiln_op_free(op);
    }
}

static bool try_clipped_call(const char *kernel, uint64_t seed, bool run) {
    static const int64_t longest[] = {90, 12, 5}, outputs[] = {3, 16, 67, 72};
    const uint64_t bits = random_next(&seed);
    random_layer layer = {kernel,
                          "exact",
                          "acc + skip",
                          KILN_BF16,
                          .transposed = true,
                          .channels_last = bits >> 4 & 3,
                          .rank = 1 + (int)(bits % MAX_SPATIAL),
                          .batch = 1 + (int64_t)(bits >> 8 & 1),
                          .groups = 1,
                          .channels = 32,
                          .outputs = PICK(&seed, outputs)};
    for (int i = 0; i < layer.rank; i++) {
        const uint64_t lot = random_next(&seed);
        const int64_t stride = 2 + (int64_t)(lot & 1), padding = (int64_t)(lot >> 1 & 1);
        layer.axes[i] =
            (random_axis){.input = 2 + padding + (int64_t)(lot >> 8) % longest[layer.rank - 1],
                          .size = stride + (int64_t)(lot >> 2 & 1),
                          .stride = stride,
                          .dilation = 1,
                          .before = padding,
                          .after = padding,
                          .output_padding = (int64_t)(lot >> 3 & 1)};
    }
    return try_layer(&layer, seed, run);
}

/* Gives a transposed layer axes whose phases are alike, and for halo whole patches. */
static bool try_like_phases(random_layer *layer, int64_t longest, uint64_t seed, bool run) {
    for (int i = 0; i < layer->rank; i++) {
        layer->axes[i] = make_axis(true, false, longest, &seed);
        if (layer->kernel[0] == 'h') fit_patches(&layer->axes[i], true, i == 0);
    }
    return try_layer(layer, seed, run);
}

static bool try_transposed_patches(const char *kernel, uint64_t seed, bool run) {
    static const int64_t outputs[] = {3, 16, 64}, channels[] = {32, 64, 72};
    random_layer layer = {
        kernel,    "exact",   "acc + skip", KILN_F16, .transposed = true, .channels_last = true,
        .rank = 2, .batch = 2};
    layer.groups = 1 + (random_next(&seed) % 4 == 0);
    layer.channels = layer.groups > 1 ? 64 : PICK(&seed, channels);
    layer.outputs = PICK(&seed, outputs);
    return try_like_phases(&layer, 1, seed, run);
}

/* With whole vectors of output channels, TMA reads the weight where it is. */
static bool try_mapped_weight(const char *kernel, uint64_t seed, bool run) {
    static const int64_t outputs[] = {8, 64, 72, 136}, channels[] = {32, 64, 72};
    const uint64_t bits = random_next(&seed);
    random_layer layer = {kernel,
                          "exact",
                          "acc + skip",
                          KILN_BF16,
                          .transposed = true,
                          .channels_last = true,
                          .split = kernel[0] == 'w' && bits % 3 == 0,
                          .rank = kernel[0] == 'h' ? 2 : 1 + (int)(bits >> 8 & 1),
                          .batch = 2,
                          .groups = bits >> 4 & 1 ? 2 : 1};
    layer.channels = layer.groups > 1 ? 64 : PICK(&seed, channels);
    layer.outputs = PICK(&seed, outputs);
    return try_like_phases(&layer, 9, seed, run);
}

static void a_transposed_layers_weight_is_read_in_place(void **state) {
    (void)state;
    static const char *const kernels[] = {"wgmma", "halo", "pingpong"};
    check_random_calls(try_mapped_weight, kernels, COUNT_OF(kernels), full || on_gpu ? 48 : 9, 80);
}

static void halo_takes_the_phases_of_a_transposed_layer(void **state) {
    (void)state;
    static const char *const kernels[] = {"halo"};
    check_random_calls(try_transposed_patches, kernels, 1, full || on_gpu ? 32 : 4, 90);
}

static void a_stride_need_not_divide_a_transposed_layers_output(void **state) {
    (void)state;
    static const char *const kernels[] = {"wgmma", "pingpong"};
    check_random_calls(try_clipped_call, kernels, COUNT_OF(kernels),
                       full     ? 80
                       : on_gpu ? 24
                                : 6,
                       90);
}

static const char *with_many_tiles(const tile *wanted) {
    return wanted->kernel == KERNEL_FEW_ROWS ? NULL
                                             : "{'x': [2, 24, 13, 11], 'weight': [264, 24, 3, 3]}";
}

static void each_tile_is_right_or_refused(void **state) {
    (void)state;
    check_search_space(
        &(tile_sweep){"conv", "'padding': 1, ", "bf16", with_many_tiles, 240, false});
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stride_need_not_divide_a_transposed_layers_output),
        cmocka_unit_test(a_transposed_layers_weight_is_read_in_place),
        cmocka_unit_test(halo_takes_the_phases_of_a_transposed_layer),
        cmocka_unit_test(random_calls_match_the_reference),
        cmocka_unit_test(real_layers_get_the_expected_kernels),
        cmocka_unit_test(each_tile_is_right_or_refused),
    };
    return run_sweeps(argc, argv, tests, COUNT_OF(tests));
}
