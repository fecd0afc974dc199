/* The wgmma kernel: its tiles, and the step that launches it. */
#include "family/matmul/hopper.h"

static const strategy wgmma = {"wgmma", "matmul/wgmma.cu", "matmul_wgmma", .pdl = true,
                               .arch_specific = true};

/* It keeps where a row starts as an i32 that counts vectors, in place or in a packed copy. */
const char *wgmma_gather_obstacle(const problem *work) {
    const matrix *a = &work->matrices[A];
    if (!a->gathered || matrix_im2col_axes(a)) return NULL;
    if (a->dtype == KILN_F32) return "only TMA rounds f32 to tf32, and it does not gather";
    if (a->window) return NULL;
    const tensor_extent *stored = &work->call->extents[A];
    const double bytes = wgmma_reads(a)
                             ? (double)(stored->high - stored->low)
                             : (double)work->m * (double)(work->k * a->size + LINE_BYTES);
    return bytes / VECTOR_BYTES > INT32_MAX ? "x is too large for its kernel to gather" : NULL;
}

static const char *limit(const int32_t *values, int size) {
    const int m = wgmma_rows(values[AT_M], values[AT_N]), n = values[AT_M] + values[AT_N] - m;
    const int bytes = values[AT_K] * size;
    if (m % WGMMA_M != 0 || (n && n < 64))
        return "for wgmma, m and n are at least 64, and one is a multiple of 64";
    if (m > 128 && n > (m == 192 ? 200 : 160))
        return "accumulators of more than 200 by 192 or 256 by 160 pass the registers";
    if (bytes && bytes != LINE_BYTES && bytes != 2 * LINE_BYTES)
        return "for wgmma, k is 128 or 256 bytes of elements";
    if (!is_power_of_two(values[AT_CLUSTER])) return "a cluster is 1, 2, 4 or 8 blocks";
    return values[AT_STAGES] == 1 ? "wgmma needs at least 2 stages" : NULL;
}

/* With an n that is no multiple of an epilogue subtile's columns, subtiles overlap and write some
 * outputs twice. */
static const char *obstacle(const problem *work, const int32_t *values) {
    const matrix *b = &work->matrices[B], *out = &work->matrices[work->out];
    if (values[AT_CLUSTER] > 4 && (work->routing || work->matrices[A].window))
        return "clusters of 8 take neither experts nor a convolution's windows";
    if (wgmma_swaps(values[AT_M]))
        return wgmma_can_swap(work)
                   ? NULL
                   : "an m that is no multiple of 64 needs a plain product with a K-major "
                     "a, and aligned rows of 16-bit outputs";
    const bool plain = matrix_runs_along_rows(b) && !matrix_is_nested(b) && !matrix_is_nested(out);
    const int out_n = values[AT_N] / 2, subtile_n = LINE_BYTES / out->size;
    if (work->gated && (plain ? out_n < subtile_n : out_n % subtile_n != 0))
        return "half of a gated tile's n must make 128 bytes of outputs, and unless the weight is "
               "K-major a multiple of that";
    if (out->size == 1 && (plain ? values[AT_N] < LINE_BYTES : values[AT_N] % LINE_BYTES != 0))
        return "an fp8 output needs an n of at least 128, and with tiled storage a multiple of it";
    return values[AT_N] % 64 == 0 || plain
               ? NULL
               : "an n that is no multiple of 64 needs a K-major b and no tiled storage";
}

static int stages_in(int bytes, int m, int stage, int buffers) {
    return (bytes - wgmma_shared_bytes(m, stage, 0, buffers)) / wgmma_shared_bytes(m, stage, 1, 0);
}

static int stages_in_half(int shared_limit, int m, int stage) {
    return stages_in(shared_limit / 2 - RESERVED_SHARED_BYTES, m, stage, 2);
}

/* A short product leaves half the memory free, where the next kernel's block can start early. There
 * is a second buffer for the output, unless it would cost a stage. */
int hopper_complete(int32_t *values, const problem *work, int stage, const arch_facts *arch) {
    const int m = wgmma_rows(values[AT_M], values[AT_N]), shared_limit = arch->shared_bytes;
    if (!values[AT_STAGES]) {
        const int in_half = stages_in_half(shared_limit, m, stage);
        const bool brief = in_half >= 4 && hopper_has_short_k(work, arch, values[AT_K]);
        const int fit = brief ? in_half : stages_in(shared_limit, m, stage, 1);
        values[AT_STAGES] = (int32_t)max_i64(min_i64(fit, 8), 2);
    }
    const int roomy = wgmma_shared_bytes(m, stage, values[AT_STAGES], 2);
    return roomy <= shared_limit ? roomy : wgmma_shared_bytes(m, stage, values[AT_STAGES], 1);
}

/* A block with one tile has no use for more stages than k-blocks. */
static int complete(int32_t *values, const problem *work, const arch_facts *arch) {
    const int stage = tile_stage_bytes(values, work);
    if (!values[AT_STAGES] && !work->routing && hopper_has_short_k(work, arch, values[AT_K])) {
        const int few =
            stages_in_half(arch->shared_bytes, wgmma_rows(values[AT_M], values[AT_N]), stage);
        const int64_t tiles =
            work->batches * divide_up(work->m, values[AT_M]) * divide_up(work->n, values[AT_N]);
        if (few >= 2 && work->k <= (int64_t)few * values[AT_K] && tiles <= arch->sm_count)
            values[AT_STAGES] = few;
    }
    return hopper_complete(values, work, stage, arch);
}

/* Takes the outer scales that change only with this side's row away from the epilogue, and gives a
 * bit for each. */
static int32_t take_outer_scales(problem *work, int side) {
    uint32_t taken = 0;
    for (int i = FACTORS; i < work->out; i++) {
        matrix *each = &work->matrices[i];
        const layout *other = side == A ? &each->columns : &each->rows;
        if (!(work->outer_scales & operand_bit(i)) || other->count > 1 || other->inner.stride != 0)
            continue;
        each->is_inner = true;
        taken |= operand_bit(i);
    }
    work->outer_scales &= ~taken;
    return (int32_t)taken;
}

/* The kernels of quantised factors have no registers to spare for it. */
static bool has_early_bias(const problem *work, const plan *made, bool transposed) {
    const spec *op = work->call->spec;
    const matrix *bias = &work->matrices[bias_index(op)];
    const layout *shared = transposed ? &bias->columns : &bias->rows;
    return (work->has_bias || takes_any_bias(work)) && !has_quantized_factor(op) &&
           made->real == KILN_F32 && bias->size <= 4 && shared->count == 1 &&
           shared->inner.stride == 0;
}

/* Blocks that start while the kernel before drains take SMs in the order in which those come free.
 * As a cluster, two blocks with neighbouring tiles still get neighbouring SMs. A block that is
 * added to complete a pair has no tile. */
static void pair_blocks(step *added, const target *gpu) {
    const uint32_t even = added->blocks + added->blocks % 2;
    if (added->blocks > 1 && even <= (uint32_t)gpu->sm_count && cluster_limit(gpu) > 1)
        added->blocks = even, added->cluster = 2;
}

/* Clusters of 4 or 8 leave an unknown count of SMs idle, so their kernel is not persistent. */
void hopper_add_step(plan *made, const problem *given, const tile_config *config, const target *gpu,
                     const hopper_step *own) {
    problem work = *given;
    const int cluster = config->cluster_m * config->cluster_n;
    const int cluster_k = config->cluster_sums ? (int)config->splits : 1;
    const int64_t most =
        cluster > 2 || cluster_k > 1 ? MAX_BLOCKS : max_i64(gpu->sm_count / cluster, 1);
    step *added = plan_add_step(made, own->kernel, work.call,
                                min_i64(config_tiles(config, &work), most) * cluster,
                                block_threads(own->consumers));
    added->cluster = (uint32_t)(cluster * cluster_k);
    if (added->cluster == 1 && !work.routing) pair_blocks(added, gpu);

    const size_t at = STEP_PARAMS(made, TmaParams, 0);
    const size_t a_edge_at = work.matrices[A].window ? 0 : STEP_PARAMS(made, EdgeParams, 0);
    hopper_set_operand_maps(made, at, a_edge_at, &work, config, A, LINE_BYTES);
    hopper_set_operand_maps(made, at, at + offsetof(TmaParams, b_edge_map), &work, config, B,
                            own->b_row_bytes);
    const bool subtiles = own->stage_bytes && !leaves_partials(config);
    const int32_t row_scales = subtiles ? take_outer_scales(&work, A) : 0;
    const int32_t column_scales = subtiles ? take_outer_scales(&work, B) : 0;
    const bool early_bias = subtiles && has_early_bias(&work, made, config->transposed);
    const int32_t residual = subtiles ? hopper_add_residual_map(made, &work, config) : 0;
    const bool clipped = work.matrices[A].window && work.matrices[A].window->clipped;
    const bool tma_out = subtiles && !config->halo && !clipped &&
                         hopper_set_out_map(made, at, &work, config->transposed, cluster_k);
    const matrix *out = &work.matrices[work.out];
    const bool vectors_out = subtiles && !tma_out &&
                             (work.routing || work.matrices[A].window || matrix_is_nested(out)) &&
                             matrix_has_vector_rows(out);
    tile_config ordered = *config;
    ordered.walks_across =
        hopper_walks_across(&work, config, (double)factor_bits(&work, A) / factor_bits(&work, B));
    step_add_problem(made, &work, &ordered, 2);
    step_add_matrices(made, &work, config);
    step_use_shared(made, config->shared_bytes + (cluster_k > 1) * CLUSTER_SUM_BYTES +
                              config->dynamic * TILE_RING_BYTES);

    const int rows = config->pingpong ? config->pingpong * WGMMA_M : config->m;
    const bool two_buffers =
        config->shared_bytes == wgmma_shared_bytes(rows, own->stage_bytes, config->stages, 2);
    /* The output goes through shared memory, whether or not TMA stores it. */
    if (early_bias) added->kernel.access[bias_index(work.call->spec)] = ACCESS_GATHER;
    if (own->stage_bytes) added->kernel.access[work.out] = ACCESS_GATHER;
    STEP_CONSTANTS(made, WGMMA_CONSTANTS, .STAGES = config->stages, .CLUSTER_M = config->cluster_m,
                   .CLUSTER_N = config->cluster_n, .CLUSTER_K = cluster_k,
                   .DYNAMIC = config->dynamic, .TRANSPOSED = config->transposed,
                   .COSTLY = expr_costly_calls(&work.call->spec->program) > 0,
                   .BUFFERS = two_buffers ? 2 : 1, .TMA_OUT = tma_out, .VECTORS_OUT = vectors_out,
                   .PINGPONG = config->pingpong, .ROW_SCALES = row_scales,
                   .COLUMN_SCALES = column_scales, .EARLY_BIAS = early_bias, .RESIDUAL = residual,
                   .CLIPPED = clipped);
}

void hopper_add_plain_step(plan *made, const problem *work, const tile_config *config,
                           const target *gpu, const strategy *kernel) {
    const matrix *a = &work->matrices[A], *b = &work->matrices[B];
    const int stage = config->halo ? halo_stage_bytes(config->m, config->n, config->halo)
                                   : stage_bytes(config->m, config->n, config->k, a->size, b->size);
    tile_config own = *config;
    own.dynamic = work->routing && config->cluster_m * config->cluster_n == 1 &&
                  config->shared_bytes + TILE_RING_BYTES <= arch_facts_of(gpu->arch)->shared_bytes;
    const bool in_registers = wgmma_reads_through_registers(a);
    if (in_registers) own.transposed = !leaves_partials(config) && wgmma_stores_transposed(work);
    const int consumers = config->pingpong ? config->pingpong : wgmma_consumers(config->m);
    hopper_add_step(made, work, &own, gpu, &(hopper_step){kernel, consumers, stage, LINE_BYTES});
    step_use_wgmma(made, (wgmma_shape){.n = (uint16_t)config->n,
                                       .a_dtype = (uint8_t)a->dtype,
                                       .b_dtype = (uint8_t)b->dtype,
                                       .a_k_major = matrix_runs_along_rows(a),
                                       .b_k_major = matrix_runs_along_rows(b),
                                       .a_in_registers = in_registers});
}

static void add_step(plan *made, const problem *work, const tile_config *config,
                     const target *gpu) {
    if (!wgmma_swaps(config->m)) {
        hopper_add_plain_step(made, work, config, gpu, &wgmma);
        return;
    }
    problem swapped = *work;
    tile_config own = *config;
    problem_transpose(&swapped);
    own.m = config->n, own.cluster_m = config->cluster_n;
    own.n = config->m, own.cluster_n = config->cluster_m;
    own.transposed = true;
    hopper_add_plain_step(made, &swapped, &own, gpu, &wgmma);
}

static bool can_sum_in_cluster(const problem *work, const tile_config *config, int blocks,
                               int shared_limit) {
    const int warps = wgmma_consumers(wgmma_rows(config->m, config->n)) * WARPGROUP_WARPS;
    const int slot = config->m * config->n / warps * accumulator_size(work);
    const int stage = stage_bytes(config->m, config->n, config->k, work->matrices[A].size,
                                  work->matrices[B].size);
    return cluster_sum_slots(warps, blocks) * slot <= config->stages * stage &&
           config->shared_bytes + CLUSTER_SUM_BYTES <= shared_limit;
}

/* A line costs more when it straddles two of the cache's, and most when it starts in the middle of
 * a 32-byte sector. TMA takes as long over a window's line as over one that starts a sector. */
double hopper_line_cycles(const matrix *which, const fitted_numbers *fitted) {
    if (matrix_im2col_axes(which)) return fitted->line_cycles[1];
    const layout *lines = matrix_runs_along_rows(which) ? &which->rows : &which->columns;
    const uint64_t starts =
        (uint64_t)(which->data.offset | lines->inner.stride * which->size | LINE_BYTES);
    return fitted->line_cycles[__builtin_ctzll(starts / TMA_ALIGNMENT)];
}

/* Lines that pass the operand's edge cost more, in one tile of each row. */
static double load_cycles(const problem *work, const tile_config *config,
                          const fitted_numbers *fitted, int64_t waves) {
    const int edges[] = {config->m, config->n};
    const int shares[] = {config->m / config->cluster_n, config->n / config->cluster_m};
    double cycles = 0, arriving = 0;
    for (int side = A; side <= B; side++) {
        const matrix *which = &work->matrices[side];
        const bool k_major = matrix_runs_along_rows(which);
        const int64_t rows = k_major ? problem_rows(work, side) : INT32_MAX;
        cycles += (double)min_i64(shares[side], rows) * hopper_line_cycles(which, fitted);
        arriving += (double)min_i64(edges[side], rows) * fitted->multicast_line_cycles;
        const int64_t missing = -problem_rows(work, side) & (WGMMA_M - 1);
        if (!k_major) cycles += fitted->zero_line_cycles * (double)missing / (double)waves;
    }
    return (cycles > arriving ? cycles : arriving) * config->k * work->matrices[A].size /
           LINE_BYTES;
}

static const tile_cost *tiles(const fitted_numbers *fitted, int size) {
    (void)size;
    return fitted->wgmma_tiles;
}

const matmul_kernel wgmma_kernel = {.tiles = tiles,
                                    .limit = limit,
                                    .complete = complete,
                                    .add_step = add_step,
                                    .load_cycles = load_cycles,
                                    .obstacle = obstacle,
                                    .can_sum_in_cluster = can_sum_in_cluster};
