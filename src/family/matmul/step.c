#include "family/matmul/step.h"

#include "family/matmul/fusion.h"

/* The inner modes that a fast kernel has room for: at most, and in most calls. Each byte of
 * parameters adds to the host's time for a launch. */
enum { FEW_MODES = 24, USUAL_MODES = 8 };

static int64_t tile_rows(const tile_config *config, const problem *work) {
    return most_tile_rows(work, (int64_t)config->m * config->cluster_m);
}

static int64_t tile_columns(const tile_config *config, const problem *work) {
    return divide_up(work->n, (int64_t)config->n * config->cluster_n);
}

int64_t config_tiles(const tile_config *config, const problem *work) {
    return tile_rows(config, work) * tile_columns(config, work) * work->batches * config->splits;
}

static int count_inner_modes(const problem *work) {
    int modes = 0;
    for (const matrix *each = work->matrices; each <= &work->matrices[work->last]; each++)
        modes += each->batch.count + each->rows.count + each->columns.count - 3;
    return modes;
}

bool problem_is_small(const problem *work) {
    const int64_t limit = INT32_MAX - (1 << 24);
    /* The models of time keep a grid within its limit only for the tiles that are likely. */
    const int64_t most_tiles = work->routing ? limit / 8 : limit;
    return count_inner_modes(work) <= FEW_MODES && work->m < limit && work->n < limit &&
           work->k < limit &&
           most_tile_rows(work, 8) * divide_up(work->n, 16) * work->batches < most_tiles;
}

static TileOrder order_tiles(const problem *work, const tile_config *config) {
    const bool wide = config->general;
    const bool across = config->walks_across;
    const int64_t rows = (across ? tile_columns : tile_rows)(config, work),
                  columns = (across ? tile_rows : tile_columns)(config, work);
    const int edge = across ? config->n * config->cluster_n : config->m * config->cluster_m;
    const int64_t interleaved = work->interleaved ? work->batches : 1;
    const int64_t groups = divide_up(rows, max_i64(RASTER_ROWS / (interleaved * edge), 1));
    const int64_t group_rows = divide_up(rows, groups), last_group = (rows - 1) / group_rows;
    return (TileOrder){
        .count = config_tiles(config, work),
        .split_k_extent = divide_up(divide_up(work->k, config->k), config->splits) * config->k,
        .last_group = last_group,
        .across = across,
        .interleaved = make_divisor(interleaved, wide),
        .batch_tiles = make_divisor(work->routing ? columns : rows * columns, wide),
        .batches = make_divisor(work->batches / interleaved, wide),
        .group_tiles = make_divisor(group_rows * columns, wide),
        .group_rows = make_divisor(group_rows, wide),
        .last_group_rows = make_divisor(rows - last_group * group_rows, wide),
    };
}

static access_kind choose_access(const problem *work, const matrix *which, int width) {
    if (which->columns.count == 1 && which->columns.inner.stride == 0) return ACCESS_SPLAT;
    return which->size * width <= VECTOR_BYTES && matrix_has_vectors(which, true, width) &&
                   problem_out_columns(work) % width == 0
               ? ACCESS_ROW
               : ACCESS_GATHER;
}

static WindowIndex window_index(const window_modes *of) {
    WindowIndex index = {0};
    for (int d = 0; d < WINDOW_MODES; d++) {
        const bool used = d < of->count;
        if (d + 1 < WINDOW_MODES)
            index.extents[d] = make_divisor(used ? of->modes[d].extent : 1, false);
        if (used) index.strides[d] = of->modes[d].stride, index.places[d] = of->places[d];
    }
    return index;
}

static void add_window(plan *made, const window_form *form) {
    if (form->map.im2col) {
        STEP_COPY_PARAMS(made, Im2colParams, &form->im2col);
        return;
    }
    WindowParams params = form->params;
    params.window_rows = window_index(&form->rows);
    params.window_taps = window_index(&form->taps);
    STEP_COPY_PARAMS(made, WindowParams, &params);
}

static void add_rotary(plan *made, const problem *work) {
    const qkv_sizes sizes = qkv_sizes_of(work->call);
    const int slots = matmul_of(work->call->spec)->rotary + SLOTS;
    STEP_PARAMS(made, RotaryParams, .pairs = make_divisor(sizes.head_size / 2, false),
                .first_key = sizes.first_key, .first_value = sizes.first_value,
                .slots = sizes.slots, .wide_slots = work->matrices[slots].dtype == KILN_I64);
    step_add_fault_record(made);
}

void step_add_routing(plan *made, const problem *work, int height) {
    const matrix *out = &work->matrices[work->out];
    STEP_PARAMS(made, RouteParams, .groups = (int32_t)work->groups, .height = height,
                .wide_ids = work->matrices[ROUTING].dtype == KILN_I64,
                .out_in_vectors = matrix_has_full_vectors(out, true));
    step_add_fault_record(made);
}

void step_add_problem(plan *made, const problem *work, const tile_config *config, int out_width) {
    const matmul_settings *settings = matmul_of(work->call->spec);
    const bool linear = settings->linear, general = config->general;
    const routing_kind routed = config->row_by_row ? ROW_BY_ROW : work->routing;
    const bool split = leaves_partials(config);
    const bool any_bias = general || takes_any_bias(work);
    variant *kernel = step_kernel(made);
    kernel->accumulator = (uint8_t)problem_accumulator(work);
    for (int i = 0; i <= work->out; i++) kernel->dtypes[i] = (uint8_t)work->matrices[i].dtype;

    if (work->routing) step_ignore_dtype(made, work->call, ROUTING);
    if (settings->rotary) step_ignore_dtype(made, work->call, settings->rotary + SLOTS);

    /* Split-K partials meet the epilogue's tensors only in the next kernel. */
    const int last_reached = split ? B : work->last;
    int32_t nested = general ? -1 : 0;
    out_width >>= work->gated;
    for (int i = 0; i <= work->last; i++) {
        const matrix *each = &work->matrices[i];
        if (each->is_inner) kernel->access[i] = ACCESS_NONE; /* as the epilogue sees it */
        if (general || (i > last_reached && !each->is_inner)) continue;
        nested |= matrix_is_nested(each) << i;
        if (i >= FACTORS && !each->is_inner && out_width > 1)
            kernel->access[i] = (uint8_t)choose_access(work, each, out_width);
    }
    const window_form *form = work->matrices[A].window;
    step_use_shared(made, config->shared_bytes);
    STEP_CONSTANTS(
        made, MATMUL_CONSTANTS, .THREADS = (int32_t)made->steps[made->step_count - 1].threads,
        .TILE_M = config->m, .TILE_N = config->n, .TILE_K = config->k, .WIDE = general,
        .SPLIT = split, .ROUTED = (int32_t)routed, .GATED = work->gated,
        .WINDOWED = form && !form->map.im2col, .IM2COL = matrix_im2col_axes(&work->matrices[A]),
        .HALO = config->halo, .LINEAR = linear,
        .HAS_BIAS = linear && !split && any_bias ? -1 : work->has_bias && !split, .NESTED = nested,
        .A_K_MAJOR = general || matrix_runs_along_rows(&work->matrices[A]),
        .B_K_MAJOR = general || matrix_runs_along_rows(&work->matrices[B]),
        .SWAPPED = work->swapped && has_quantized_factor(work->call->spec),
        .OUTER_SCALES = (int32_t)work->outer_scales,
        .NORM = work->normalizes ? settings->norm_weight : 0,
        .ROTARY = work->rotates ? settings->rotary : 0);
    const size_t at = STEP_PARAMS(made, MatmulParams, .m = work->m, .n = work->n, .k = work->k,
                                  .tiles = order_tiles(work, config));
    if (config->partials.source == SOURCE_SCRATCH)
        step_bind(made, at + offsetof(MatmulParams, partials), config->partials);
    if (routed == BY_STARTS || routed == BY_IDS)
        step_bind(made, at + offsetof(MatmulParams, routes), config->routes);
    if (routed == BY_IDS) step_bind(made, at + offsetof(MatmulParams, order), config->order);
    if (routed == ROW_BY_ROW) step_add_routing(made, work, 1);
    if (work->rotates) add_rotary(made, work);
    if (form) add_window(made, form);
}

/* A tensor map's axes x and y stand for the innermost modes of the rows and columns. */
static Mode device_mode(const matrix *which, const layout *of, int index) {
    Mode each = layout_mode(of, index);
    if (which->z_stride)
        each.stride =
            of != &which->batch && index == 0 ? 0 : each.stride * which->size / which->z_stride;
    return each;
}

static Layout write_layout(const matrix *which, const layout *of, Mode *modes, int *used) {
    const Layout written = {device_mode(which, of, of->count - 1).stride, *used, of->count - 1};
    for (int d = 0; d < written.count; d++) modes[(*used)++] = device_mode(which, of, d);
    return written;
}

void step_add_matrices(plan *made, const problem *work, const tile_config *config) {
    address data[MAX_MATRICES];
    for (int i = 0; i <= work->last; i++) data[i] = work->matrices[i].data;
    step_add_arguments(made, work->call, data);

    /* A tiled tensor may have a mode for each of its axes and for each gap between them. */
    const int each_most = matmul_of(work->call->spec)->conv ? MAX_SPATIAL : KILN_MAX_RANK;
    const int count = count_inner_modes(work);
    const int room = config->general       ? (work->last + 3) * each_most
                     : count > USUAL_MODES ? FEW_MODES
                                           : USUAL_MODES;
    MatrixLayout *matrices = STEP_ARRAY(made, MatrixLayout, matrices, work->last + 1);
    Mode *modes = STEP_ARRAY(made, Mode, modes, (int)max_i64(room, count));
    int used = 0;
    for (int i = 0; matrices && modes && i <= work->last; i++) {
        const matrix *each = &work->matrices[i];
        matrices[i].batch = write_layout(each, &each->batch, modes, &used);
        matrices[i].rows = write_layout(each, &each->rows, modes, &used);
        matrices[i].columns = write_layout(each, &each->columns, modes, &used);
    }
}
