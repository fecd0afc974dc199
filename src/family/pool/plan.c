/* Small windows are unrolled, and large ones split among threads. Which of the two a call gets
 * depends on neither its batch nor its layout. */
#include "family/pool/geometry.h"
#include "plan/rows.h"

enum { KERNEL_UNROLLED = GENERAL_KERNEL + 1, KERNEL_SPLIT };
enum { AT_RUN, AT_GROUP, AT_SPLITS };
enum { MOST_RUN = 8, MOST_SPLITS = 1024 };

static const strategy strategies[] = {
    [GENERAL_KERNEL] = {"general", "pool/split.cu", "pool_split", .pdl = true},
    [KERNEL_UNROLLED] = {"unrolled", "pool/unrolled.cu", "pool_unrolled", .pdl = true},
    [KERNEL_SPLIT] = {"split", "pool/split.cu", "pool_split", .pdl = true},
};
static const char *const kernels[] = {"general", "unrolled", "split", NULL};

static kiln_status check_tile(const tile *chosen) {
    for (int at = AT_RUN; at <= AT_GROUP; at++)
        if (!is_power_of_two(chosen->values[at]))
            return FAIL(KILN_ERROR_SPEC, "tile \"%s\" is %d: want a power of two",
                        pool_tiles.parameters[at].name, chosen->values[at]);
    return KILN_OK;
}

const tile_form pool_tiles = {
    .kernels = kernels,
    .parameters = {[AT_RUN] = {"run", 1, MOST_RUN, 1},
                   [AT_GROUP] = {"group", 1, POOL_THREADS, 1},
                   [AT_SPLITS] = {"splits", 1, MOST_SPLITS, 1}},
    .check = check_tile,
    .search = {SEARCH_KERNELS(KERNEL_UNROLLED, KERNEL_SPLIT), SEARCH_VALUES(AT_RUN, 1, 2, 4, 8),
               SEARCH_VALUES(AT_GROUP, 1, 2, 4, 8, 16, 32, 64, 128, 256),
               SEARCH_VALUES(AT_SPLITS, 1, 2, 4, 8, 16, 32, 64, 256)},
};

/* ---- unrolled -------------------------------------------------------------------------------- */

/* These bound the length of the code, and the registers that hold its loads. */
enum { MOST_UNROLLED_TAPS = 64, MOST_COLUMNS = 64 };

static int64_t window_taps(const geometry *shape) {
    return shape->axes[AXIS_D].size * shape->axes[AXIS_H].size * shape->axes[AXIS_W].size;
}

static bool run_fits(const geometry *shape, int run, int load_columns) {
    const window_axis *w = &shape->axes[AXIS_W];
    const int64_t columns = (run - 1) * w->stride + window_span(w);
    if (columns > MOST_COLUMNS || window_taps(shape) > MOST_UNROLLED_TAPS) return false;
    const int64_t loads = min_i64(divide_up(columns, load_columns), run * w->size);
    return window_taps(shape) / w->size * loads <= MOST_UNROLLED_TAPS;
}

/* With few windows in a row, as in a global pool, a warp's loads would lie far apart. */
static bool prefers_unrolled(const geometry *shape) {
    enum { FEW_TAPS = 9, FEW_COLUMNS = 3 };
    return run_fits(shape, 1, 1) &&
           (window_taps(shape) <= FEW_TAPS || shape->axes[AXIS_W].output > FEW_COLUMNS);
}

/* Long enough for a thread to move on by a whole vector, and to share what windows overlap in. */
static int usual_run(const geometry *shape, item_form form) {
    enum { LONG_RUN = 4 };
    const window_axis *w = &shape->axes[AXIS_W];
    const int64_t column_bytes =
        (int64_t)item_channels(form) * call_element_size(shape->call, POOLED_X);
    int run = w->dilation > 1 || w->stride >= w->size ? 1 : w->stride == 1 ? LONG_RUN : 2;
    while (run < LONG_RUN && run * w->stride * column_bytes < VECTOR_BYTES) run *= 2;
    while (form.along_w && run * w->stride % form.lanes != 0) run *= 2;
    return run;
}

static bool plan_unrolled(const geometry *shape, plan *made) {
    const window_axis *d = &shape->axes[AXIS_D], *h = &shape->axes[AXIS_H],
                      *w = &shape->axes[AXIS_W];
    item_form form = {.along_w = !shape->channels_last, .wide = geometry_is_wide(shape)};
    const int axis = form.along_w ? AXIS_W : AXIS_CHANNEL;
    const int widest = form.lanes =
        geometry_lanes(shape, POOLED_X, axis, form.along_w ? w->input : shape->channels);
    const int pinned = made->tile.values[AT_RUN];
    for (form.run = pinned ? pinned : usual_run(shape, form);; form.run /= 2) {
        if (form.along_w) form.lanes = (int)common_divisor(widest, form.run * w->stride);
        if (run_fits(shape, form.run, form.along_w ? form.lanes : 1)) break;
        if (pinned || form.run == 1)
            return plan_pass_over(made, "a thread would need over 64 taps, loads or columns");
    }
    const int64_t blocks = divide_up(geometry_items(shape, form), POOL_THREADS);
    if (blocks > MAX_BLOCKS) return plan_pass_over(made, TOO_MANY_BLOCKS);

    made->tile = (tile){KERNEL_UNROLLED, {[AT_RUN] = form.run}};
    plan_add_step(made, &strategies[KERNEL_UNROLLED], shape->call, blocks, POOL_THREADS);
    geometry_set_constants(
        made, shape, form,
        geometry_lanes(shape, POOLED_OUT, axis, form.along_w ? form.run | w->output : form.lanes));
    STEP_CONSTANTS(made, UNROLLED_CONSTANTS, .SIZE_D = (int32_t)d->size, .SIZE_H = (int32_t)h->size,
                   .SIZE_W = (int32_t)w->size, .DILATION_D = (int32_t)d->dilation,
                   .DILATION_H = (int32_t)h->dilation, .DILATION_W = (int32_t)w->dilation,
                   .STRIDE_W = (int32_t)w->stride, .RUN = form.run,
                   .LEAD = form.along_w ? (int32_t)(-w->before & (form.lanes - 1)) : 0);
    geometry_add_params(made, shape, form);
    return true;
}

/* ---- split and general ----------------------------------------------------------------------- */

enum {
    FULL_GPU = 1 << 17,              /* threads: about a thousand on each SM of a large GPU */
    UNSPLIT_TAPS = 8 * SPLIT_UNROLL, /* a thread's: so few take less time than a second launch */
    MOST_TAPS = 64 * SPLIT_UNROLL,   /* a thread's: bounds a running sum's length, and its error */
};

/* A maximum is the same in any order. */
static bool order_is_fixed(const geometry *shape) {
    return shape->call->spec->batch_invariant && pool_of(shape->call->spec)->averages;
}

/* Each window is one plane, whose elements lie side by side. */
static bool covers_planes(const geometry *shape) {
    const window_axis *w = &shape->axes[AXIS_W];
    for (const window_axis *axis = shape->axes; axis <= w; axis++)
        if (axis->size != axis->input || axis->before || axis->output > 1) return false;
    return window_taps(shape) == w->size && w->dilation == 1 &&
           shape->strides[AXIS_W][POOLED_X] == 1;
}

static item_form split_form(const geometry *shape) {
    const window_axis *w = &shape->axes[AXIS_W];
    item_form form = {.lanes = 1, .run = 1, .wide = geometry_is_wide(shape)};
    if (shape->channels_last)
        form.lanes = geometry_lanes(shape, POOLED_X, AXIS_CHANNEL, shape->channels);
    else if (w->dilation == 1 && !order_is_fixed(shape))
        form.lanes =
            geometry_lanes(shape, POOLED_X, AXIS_W,
                           w->input | w->size | w->before | (w->output > 1 ? w->stride : 0));
    const int widest = VECTOR_BYTES / call_element_size(shape->call, POOLED_X);
    form.ragged = !shape->channels_last && !order_is_fixed(shape) && form.lanes < widest &&
                  covers_planes(shape) && w->input >= 2LL * widest;
    if (form.ragged) form.lanes = widest;
    form.along_w = !shape->channels_last && form.lanes > 1;
    return form;
}

/* Neighbouring threads should load neighbouring bytes. With channels last, those are other items',
 * so a block keeps a line's worth of items. With channels first they are other taps of the window,
 * unless the next window starts close by. */
static int64_t usual_group(const geometry *shape, item_form form, int64_t taps) {
    const window_axis *w = &shape->axes[AXIS_W];
    const bool fixed = order_is_fixed(shape);
    const int64_t items = geometry_items(shape, form);
    const int64_t side_by_side =
        shape->channels_last ? min_i64(shape->channels / form.lanes, LINE_BYTES / VECTOR_BYTES) : 1;
    const int64_t most = fixed ? WARP_THREADS : POOL_THREADS / power_of_two_up(side_by_side);
    const bool apart = !shape->channels_last && (w->output == 1 || w->stride > 2 * form.lanes);
    int64_t group = 1;
    while (group < most && taps > group * SPLIT_UNROLL &&
           (fixed || items < FULL_GPU / group || taps > group * MOST_TAPS ||
            (apart && group < WARP_THREADS && taps > (form.ragged ? 1 : 2) * group * SPLIT_UNROLL)))
        group *= 2;
    return group;
}

static int64_t usual_splits(const geometry *shape, item_form form, int64_t taps, int64_t group) {
    const int64_t each = divide_up(taps, group);
    const int64_t to_fill =
        each <= UNSPLIT_TAPS || order_is_fixed(shape)
            ? 1
            : min_i64(FULL_GPU / group / geometry_items(shape, form), each / SPLIT_UNROLL / 2);
    return min_i64(max_i64(to_fill, divide_up(each, MOST_TAPS)), MOST_SPLITS);
}

static bool plan_split(geometry *shape, plan *made, int kernel) {
    geometry_flatten(shape);
    const bool general = kernel == GENERAL_KERNEL;
    const item_form form =
        general ? (item_form){.lanes = 1, .run = 1, .wide = true} : split_form(shape);
    SplitParams p = {.taps = 1};
    for (int a = 0; a < POOL_AXES; a++) {
        const window_axis *axis = &shape->axes[a];
        const int64_t lanes = a == AXIS_W && form.along_w ? form.lanes : 1;
        const int64_t length = min_i64(axis->size, divide_up(axis->input, axis->dilation)) / lanes;
        p.lengths[a] = make_divisor(length, form.wide);
        p.steps[a] = make_divisor(axis->dilation * lanes, form.wide);
        p.taps *= length;
    }
    const tile wanted = general ? (tile){0} : made->tile;
    p.group = wanted.values[AT_GROUP] ? wanted.values[AT_GROUP] : usual_group(shape, form, p.taps);
    p.member_shift = shape->channels_last ? log2_up(POOL_THREADS / p.group) : 0;
    const int64_t outputs = shape->call->extents[POOLED_OUT].count;
    const int real_bytes = dtype_size(made->real);
    const int64_t splits = min_i64(
        wanted.values[AT_SPLITS] ? min_i64(wanted.values[AT_SPLITS], divide_up(p.taps, p.group))
                                 : usual_splits(shape, form, p.taps, p.group),
        TENSOR_LIMIT / outputs);
    p.splits = make_divisor(splits, true);
    made->tile = (tile){.kernel = kernel};
    if (!general) {
        made->tile.values[AT_GROUP] = (int32_t)p.group;
        made->tile.values[AT_SPLITS] = (int32_t)splits;
    }

    const address partials =
        plan_add_scratch(made, splits > 1 ? (size_t)(outputs * splits * real_bytes) : 0);
    const item_form one_output = {.lanes = 1, .run = 1, .wide = form.wide};
    for (; p.joins <= (splits > 1); p.joins++) {
        const int64_t blocks =
            p.joins ? divide_up(outputs, POOL_THREADS / WARP_THREADS)
                    : divide_up(geometry_items(shape, form), POOL_THREADS / p.group) * splits;
        plan_add_step(made, &strategies[kernel], shape->call, min_i64(blocks, MAX_BLOCKS),
                      POOL_THREADS);
        step_use_shared(made, split_shared_bytes(item_channels(form) * real_bytes));
        geometry_set_constants(
            made, shape, form,
            geometry_lanes(shape, POOLED_OUT, AXIS_CHANNEL, item_channels(form)));
        STEP_CONSTANTS(made, SPLIT_CONSTANTS, .FLAT = !general && p.taps == p.lengths[AXIS_W].value,
                       .RAGGED = form.ragged);
        geometry_add_params(made, shape, p.joins ? one_output : form);
        const size_t at = STEP_COPY_PARAMS(made, SplitParams, &p);
        if (splits > 1) step_bind(made, at + offsetof(SplitParams, partials), partials);
    }
    return true;
}

bool pool_plan(const call *bound, const target *gpu, plan *made) {
    (void)gpu;
    if (bound->extents[POOLED_OUT].count == 0) return true;
    geometry shape = geometry_of(bound);
    const int kernel = made->tile.kernel          ? made->tile.kernel
                       : prefers_unrolled(&shape) ? KERNEL_UNROLLED
                                                  : KERNEL_SPLIT;
    return kernel == KERNEL_UNROLLED ? plan_unrolled(&shape, made)
                                     : plan_split(&shape, made, kernel);
}
