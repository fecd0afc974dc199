/* The tensor maps through which the wgmma kernels reach their operands. */
#include "family/matmul/hopper.h"

/* Axes x and y are the innermost modes of the two indices. Every other mode, the batch's included,
 * is a multiple of one stride, which is that of axis z. False when TMA cannot reach the matrix. */
static bool make_tensor_map(const matrix *which, bool along_rows, int lines, tensor_map *map) {
    const layout *const layouts[] = {along_rows ? &which->columns : &which->rows,
                                     along_rows ? &which->rows : &which->columns, &which->batch};
    const Mode x = layouts[0]->inner, y = layouts[1]->inner;
    const int line = LINE_BYTES / which->size, least = TMA_ALIGNMENT / which->size;
    int64_t unit = 0, reach = 0;
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        for (int d = i < 2; d < layouts[i]->count; d++) {
            const Mode each = layout_mode(layouts[i], d);
            if (each.stride < 0) return false;
            unit = common_divisor(unit, each.stride);
            reach += (each.extent - 1) * each.stride;
        }
    }
    if (unit == 0) unit = least;
    *map = (tensor_map){
        .data = which->data,
        .type = dtype_table[which->dtype].tma,
        .rank = 4,
        .swizzle_bytes = LINE_BYTES,
        .extents = {x.extent, y.extent, reach / unit + 1, 1},
        .strides = {(y.extent > 1 ? y.stride : least) * which->size, unit * which->size,
                    TMA_ALIGNMENT},
        .box = {line, lines, 1, 1},
    };
    return x.stride == 1 && address_is_aligned(which->data, TMA_ALIGNMENT) &&
           tma_takes_stride(map->strides[0]) && tma_takes_stride(map->strides[1]) &&
           map->extents[2] < INT32_MAX / 2 && (layouts[0]->count == 1 || x.extent % line == 0) &&
           (layouts[1]->count == 1 || y.extent % lines == 0);
}

bool wgmma_reads(const matrix *which) {
    const bool k_major = matrix_runs_along_rows(which);
    tensor_map map;
    if (which->gathered) return matrix_has_full_vectors(which, true);
    return (k_major || !which->by_rows) && make_tensor_map(which, k_major, WGMMA_M, &map);
}

/* A row must end at a multiple of 16 bytes, so that no store has to be cut within them. Nor can a
 * store be cut where a group ends. */
static bool make_out_map(const problem *work, bool transposed, tensor_map *map) {
    const matrix *out = &work->matrices[work->out];
    const int64_t row = transposed ? work->m : problem_out_columns(work);
    return !work->routing && row * out->size % TMA_ALIGNMENT == 0 &&
           make_tensor_map(out, !transposed, SUBTILE_ROWS, map);
}

bool wgmma_stores_transposed(const problem *work) {
    const matrix *out = &work->matrices[work->out];
    tensor_map map;
    return !matrix_runs_along_rows(out) && (out->size == 2 || out->size == 4) && !work->gated &&
           !matrix_is_nested(out) && make_out_map(work, true, &map);
}

bool wgmma_can_swap(const problem *work) {
    const matrix *a = &work->matrices[A], *out = &work->matrices[work->out];
    tensor_map map;
    return problem_can_transpose(work) && !has_quantized_factor(work->call->spec) &&
           matrix_runs_along_rows(a) && !matrix_is_nested(a) && out->size == 2 &&
           !matrix_is_nested(out) && make_out_map(work, false, &map);
}

/* Makes a box take its rows from the two halves of the matrix in turn. */
static tensor_map pair_rows(tensor_map map) {
    const int64_t half = map.extents[1] / 2;
    map.extents[3] = map.extents[2], map.extents[2] = half, map.extents[1] = 2;
    map.strides[2] = map.strides[1], map.strides[1] = map.strides[0], map.strides[0] *= half;
    map.box[2] = map.box[1] / 2, map.box[1] = 2;
    return map;
}

static void set_map(plan *made, size_t at, tensor_map map, bool paired) {
    if (paired) map = pair_rows(map);
    step_set_tensor_map(made, at, &map);
}

void hopper_set_b_map(plan *made, size_t at, problem *work, int rows) {
    tensor_map map;
    make_tensor_map(&work->matrices[B], true, rows, &map);
    work->matrices[B].z_stride = map.strides[1];
    set_map(made, at, map, work->gated);
}

/* The boxes are those of matmul/operand_loader.cu. */
void hopper_set_operand_maps(plan *made, size_t at, size_t edge_at, problem *work,
                             const tile_config *config, int side, int row_bytes) {
    matrix *which = &work->matrices[side];
    const bool k_major = matrix_runs_along_rows(which), exact = k_major && !matrix_is_nested(which);
    const int share = side == A ? config->m / config->cluster_n : config->n / config->cluster_m;
    const bool paired = side == B && work->gated;
    const window_form *windows =
        matrix_im2col_axes(&work->matrices[A]) ? work->matrices[A].window : NULL;
    tensor_map map = {0};
    if (windows && side == A) {
        map = windows->map;
        map.walk.pixels = (int16_t)config->m;
        if (config->halo) {
            const int32_t box[] = {map.walk.channels, PATCH_EDGE, PATCH_EDGE + config->halo - 1, 1};
            memcpy(map.box, box, sizeof box);
            map.im2col = false;
        }
        step_set_tensor_map(made, at + offsetof(TmaParams, maps), &map);
    }
    if (which->gathered) return;
    make_tensor_map(which, k_major,
                    exact     ? share
                    : k_major ? WGMMA_M
                              : LINE_BYTES / which->size,
                    &map);
    if (windows) {
        map.extents[3] = windows->weight_taps.extent;
        map.strides[2] = windows->weight_taps.stride;
    }
    map.swizzle_bytes = row_bytes;
    map.box[0] = row_bytes / which->size;
    if (which->dtype == KILN_F32) map.type = TMA_TF32;
    which->z_stride = map.strides[1];
    set_map(made, at + offsetof(TmaParams, maps) + (size_t)side * sizeof(TensorMap), map, paired);
    map.box[1] = side == A && work->routing ? routed_edge_rows(share)
                 : exact                    ? (int32_t)(problem_rows(work, side) % share)
                                            : 0;
    if (map.box[1]) set_map(made, edge_at, map, paired);
}

bool hopper_set_out_map(plan *made, size_t at, problem *work, bool transposed, int cluster_k) {
    const int size = work->matrices[work->out].size;
    tensor_map map;
    if (!make_out_map(work, transposed, &map)) return false;
    if (transposed && !transposes_in_lines(size, cluster_k)) {
        map.box[0] = SUBTILE_ROWS, map.box[1] = LINE_BYTES / size;
        map.swizzle_bytes = size * SUBTILE_ROWS;
    }
    work->matrices[work->out].z_stride = map.strides[1];
    step_set_tensor_map(made, at + offsetof(TmaParams, out_map), &map);
    return true;
}

/* The spare warps that gather rows take no part in its stages, and a clipped phase's last row may
 * lie past its end. */
static int find_residual(const problem *work, bool transposed, tensor_map *map) {
    const spec *op = work->call->spec;
    const matrix *a = &work->matrices[A];
    if (work->matrices[work->out].size != 2 || has_quantized_factor(op) || work->gated ||
        work->routing || (a->gathered && (!matrix_im2col_axes(a) || a->window->clipped)))
        return 0;
    for (int i = bias_index(op) + matmul_of(op)->linear; i < work->out; i++) {
        const matrix *each = &work->matrices[i];
        if (each->size == 2 && !each->is_inner && matrix_is_whole(each) &&
            !matrix_is_nested(each) && make_tensor_map(each, !transposed, WGMMA_M, map))
            return i;
    }
    return 0;
}

int hopper_residual(const problem *work) {
    tensor_map map;
    return find_residual(work, false, &map);
}

/* A lone consumer has the registers to load it before its main loop. Where a
 * cluster adds up splits, it must wait in registers, for which the largest tiles lack room. */
int32_t hopper_add_residual_map(plan *made, problem *work, const tile_config *config) {
    if (config->halo || (config->pingpong ? config->stages < 3 : config->m == WGMMA_M) ||
        (config->cluster_sums && min_i64(config->m, config->n) > 2L * WGMMA_M))
        return 0;
    tensor_map map;
    const int found = find_residual(work, config->transposed, &map);
    if (!found) return 0;
    work->matrices[found].z_stride = map.strides[1];
    work->matrices[found].is_inner = true;
    step_set_tensor_map(made, STEP_PARAMS(made, ResidualParams, 0), &map);
    return found;
}
