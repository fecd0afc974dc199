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

/* So that the outputs are one to three whole patches. */
static void fit_patches(random_axis *axis, bool down) {
    axis->stride = 1, axis->before %= 3, axis->after %= 3;
    if (down) axis->dilation = 1, axis->size += axis->size == 1;
    axis->input = PATCH_EDGE * (1 + axis->input % 3) + (axis->size - 1) * axis->dilation -
                  axis->before - axis->after;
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
    const bool halo = kernel[0] == 'h';
    const bool transposed = !depthwise && !direct && !halo && bits % 3 == 0,
               channels_last = bits >> 4 & 3;
    const bool plain = !direct && strchr("fs", kernel[0]),
               pointwise = plain || (!halo && !(bits >> 8 & 7));
    const int rank = halo ? 2 : 1 + (int)(random_next(&seed) % (MAX_SPATIAL - direct));
    const int64_t groups = depthwise ? PICK(&seed, many) : PICK(&seed, few);
    const int64_t shares[] = {depthwise ? 1 : PICK(&seed, outputs),
                              depthwise ? 1
                                        : PICK(&seed, channels) % (direct ? 23 : 99) + 24 * halo};
    int64_t x[KILN_MAX_RANK] = {PICK(&seed, few), groups * shares[1]};
    int64_t weight[KILN_MAX_RANK] = {groups * shares[transposed], shares[!transposed]};
    random_axis axes[MAX_SPATIAL];
    for (int i = 0; i < rank; i++) {
        axes[i] = make_axis(transposed, general, longest[rank - 1], &seed);
        /* TMA's im2col mode takes phases with unequal counts of taps too. */
        if (kernel[0] == 'w' && transposed && axes[i].stride > 1 && bits >> 28 & 1) {
            axes[i].size += 1, axes[i].before += (int64_t)(bits >> 29 & 1);
            axes[i].output_padding = axes[i].stride - 1 + (int64_t)(bits >> 29 & 1);
            axes[i].output_padding %= axes[i].stride, axes[i].input += 1;
        }
        if (halo) fit_patches(&axes[i], i == 0);
        if (pointwise) axes[i] = (random_axis){axes[i].input, 1, 1, 1, 0, 0, 0};
    }
    for (int i = 0; i < rank; i++)
        x[FIRST_SPATIAL + i] = axes[i].input, weight[FIRST_SPATIAL + i] = axes[i].size;

    text fields = {0};
    text_format(&fields,
                "{'precision': '%s', 'inputs': [{'name': 'skip'}], 'epilogue': '%s', 'groups': %d, "
                "'tile': {'kernel': '%s'",
                halo || kernel[0] == 'w' || (kernel[0] == 'm' && !(bits >> 30 & 3)) ? "tf32"
                                                                                    : "exact",
                PICK(&seed, epilogues), (int)groups, kernel);
    text_add(&fields, !general && !depthwise && !direct && !halo && !plain && (bits >> 12 & 3) == 0
                          ? ", 'split_k': 2}"
                          : "}");
    print_axes(&fields, axes, rank, transposed);
    text_add(&fields, "}");
    kiln_op *op = load_op(context, transposed ? "conv_transpose" : "conv", fields.data);

    workload sample;
    window bound;
    kiln_tensor out;
    workload_start(&sample, op->spec,
                   dtypes[(bits >> 16) % (direct                     ? 2
                                          : halo || kernel[0] == 'w' ? 3
                                                                     : 4)]);
    shape_at_random(&sample, op->spec, A, FIRST_SPATIAL + rank, x, channels_last, &seed);
    shape_at_random(&sample, op->spec, B, FIRST_SPATIAL + rank, weight, channels_last, &seed);
    assert_ok(window_bind(&matmul_of(op->spec)->window, &sample.tensors[A], weight + FIRST_SPATIAL,
                          transposed, &bound));
    window_output(&bound, x[0], groups * shares[0], &out);
    if (bits >> 24 & 1) workload_shape(&sample, op->spec, 2, 1, out.shape + 1);
    for (int i = 3; i <= 4; i++)
        shape_at_random(&sample, op->spec, i, out.rank, out.shape, channels_last, &seed);
    if (run) check_workload(op, fields.data, &sample, seed);
    const bool taken = plans_kernel(op, &sample, kernel);
    text_free(&fields);
    kiln_op_free(op);
    return taken;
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
        {"conv", "{}", {128, 256, 56, 56}, {64, 256, 1, 1}, false, "wgmma "},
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
         "pack wgmma "},
        {"conv_transpose",
         "{'padding': 1, 'stride': 2, 'output_padding': 1}",
         {32, 256, 32, 32},
         {256, 128, 3, 3},
         false,
         "pack wgmma "},
        {"conv", "{}", {128, 32, 112, 112}, {16, 32, 1, 1}, false, "short_k "},
        {"conv", "{}", {128, 32, 112, 112}, {16, 32, 1, 1}, true, "wgmma "},
        {"conv", "{}", {128, 16, 28, 28}, {100, 16, 1, 1}, false, "wgmma "},
        {"conv", "{}", {128, 40, 28, 28}, {240, 40, 1, 1}, false, "wgmma "},
        {"conv_transpose",
         "{'stride': 2}",
         {32, 256, 32, 32},
         {256, 128, 3, 3},
         false,
         "pack wgmma "},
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
    const int rank = 1 + (int)(bits % MAX_SPATIAL);
    int64_t x[KILN_MAX_RANK] = {1 + (int64_t)(bits >> 8 & 1), 32};
    int64_t weight[KILN_MAX_RANK] = {32, PICK(&seed, outputs)};
    random_axis axes[MAX_SPATIAL];
    for (int i = 0; i < rank; i++) {
        const uint64_t lot = random_next(&seed);
        const int64_t stride = 2 + (int64_t)(lot & 1), padding = (int64_t)(lot >> 1 & 1);
        axes[i] = (random_axis){.input = 2 + (int64_t)(lot >> 8) % longest[rank - 1],
                                .size = stride + (int64_t)(lot >> 2 & 1),
                                .stride = stride,
                                .dilation = 1,
                                .before = padding,
                                .after = padding,
                                .output_padding = (int64_t)(lot >> 3 & 1)};
        axes[i].input += padding;
        x[FIRST_SPATIAL + i] = axes[i].input, weight[FIRST_SPATIAL + i] = axes[i].size;
    }
    text fields = {0};
    text_format(&fields,
                "{'inputs': [{'name': 'skip'}], 'epilogue': 'acc + skip', 'tile': {'kernel': '%s'}",
                kernel);
    print_axes(&fields, axes, rank, true);
    text_add(&fields, "}");
    kiln_op *op = load_op(context, "conv_transpose", fields.data);
    workload sample;
    window bound;
    kiln_tensor out;
    workload_start(&sample, op->spec, KILN_BF16);
    shape_at_random(&sample, op->spec, A, FIRST_SPATIAL + rank, x, bits >> 4 & 3, &seed);
    shape_at_random(&sample, op->spec, B, FIRST_SPATIAL + rank, weight, true, &seed);
    assert_ok(window_bind(&matmul_of(op->spec)->window, &sample.tensors[A], weight + FIRST_SPATIAL,
                          true, &bound));
    window_output(&bound, x[0], weight[1], &out);
    for (int i = 3; i <= 4; i++)
        shape_at_random(&sample, op->spec, i, out.rank, out.shape, bits >> 4 & 3, &seed);
    if (run) check_workload(op, fields.data, &sample, seed);
    const bool taken = plans_kernel(op, &sample, kernel);
    text_free(&fields);
    kiln_op_free(op);
    return taken;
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
        cmocka_unit_test(random_calls_match_the_reference),
        cmocka_unit_test(real_layers_get_the_expected_kernels),
        cmocka_unit_test(each_tile_is_right_or_refused),
    };
    return run_sweeps(argc, argv, tests, COUNT_OF(tests));
}
