/* Which quantised problems the tensor cores of sm_80 take, and their step. */
#include "family/matmul/quantized_mma.h"

#include "family/matmul/hopper.h"

enum { LONGEST_INTEGER_K = INT32_MAX / (128 * 128) };

static const strategy few_rows = {"few_rows", "matmul/quantized_mma.cu", "matmul_quantized_mma",
                                  quantized_slots, .pdl = true};
static const strategy mma = {"mma", "matmul/quantized_mma.cu", "matmul_quantized_mma",
                             quantized_slots, .pdl = true};

bool multiplies_integers(const problem *work) {
    return problem_quantization(work, A)->format == FORMAT_I8 &&
           problem_quantization(work, B)->format == FORMAT_I8;
}

bool has_offsets(const quantization *of) {
    return leaves_offsets(of, whole_zero_point((int)of->format, (float)of->zero));
}

bool is_prescaled(const problem *work) {
    const quantization *of = problem_quantization(work, B);
    return of->format == FORMAT_E2M1 && has_inner_scale(of) && is_symmetric(of) &&
           is_symmetric(problem_quantization(work, A)) &&
           work->matrices[of->tensors[SCALE]].dtype == KILN_F8_E4M3;
}

int group_k(const problem *work, int slice_k) {
    int group = 0;
    for (int side = A; side <= B; side++) {
        const quantization *of = problem_quantization(work, side);
        if ((has_inner_scale(of) || has_offsets(of)) && (side == A || !is_prescaled(work)))
            group = shared_span((int)of->block_k, group ? group : slice_k);
    }
    return group;
}

bool has_scales_in_runs(const problem *work, int side, int tile_k) {
    const quantization *of = problem_quantization(work, side);
    bool in_runs = of->block_k > 0 && of->block_k < tile_k && is_power_of_two(of->block_k);
    for (int companion = 0; companion < COMPANION_END; companion++) {
        const matrix *which = &work->matrices[of->tensors[companion]];
        const Mode along_k = which->columns.inner;
        in_runs &= !which->is_inner || along_k.stride == 1 || along_k.extent == 1;
    }
    return in_runs;
}

/* Whether an inner tensor starts or ends within a word. */
static bool has_ragged_scales(const problem *work) {
    int64_t ends = 0;
    for (int i = 0; i < work->out; i++) {
        if (!work->matrices[i].is_inner) continue;
        const int64_t start = call_address(work->call, i).offset;
        ends |= (start + work->call->extents[i].low) | (start + work->call->extents[i].high);
    }
    return ends % 4 != 0;
}

static bool has_aligned_scales(const problem *work, int tile_k) {
    const quantization *a = problem_quantization(work, A), *b = problem_quantization(work, B);
    bool aligned = !has_inner_scale(a) && !has_offsets(a) && has_scales_in_runs(work, B, tile_k);
    for (int companion = 0; companion < COMPANION_END; companion++) {
        const matrix *which = &work->matrices[b->tensors[companion]];
        const int width = VECTOR_BYTES / which->size;
        aligned = aligned && (!which->is_inner || (tile_k >= width * b->block_k &&
                                                   matrix_has_vectors(which, true, width)));
    }
    return aligned;
}

static const char *block_obstacle(const problem *work, int side) {
    const quantization *of = problem_quantization(work, side);
    if (of->block_k % (multiplies_integers(work) ? 32 : 16) != 0)
        return "its kernel needs blocks whose k is a multiple of 16, or of 32 for i8 by i8";
    for (int companion = 0; companion < COMPANION_END; companion++) {
        const matrix *which = &work->matrices[of->tensors[companion]];
        const Mode along_k = which->columns.inner;
        if (which->is_inner &&
            abs_i64(along_k.stride) * (along_k.extent - 1) > INT32_MAX / which->size)
            return "the scales lie too far apart for its kernel";
    }
    return NULL;
}

static const char *type_obstacle(const problem *work) {
    const quantization *a = problem_quantization(work, A), *b = problem_quantization(work, B);
    if (problem_accumulator(work) != KILN_F32 || factor_bits(work, A) > 16 ||
        a->format == FORMAT_U4)
        return "its kernel does not multiply these types";
    if (has_offsets(a) && (!is_symmetric(b) || b->format == FORMAT_U4))
        return "its kernel takes zero points and offsets for only one factor";
    const char *obstacle = block_obstacle(work, A);
    return obstacle ? obstacle : block_obstacle(work, B);
}

/* B has the narrower codes; where they are alike, the few rows are A's. */
static const char *prepare_mma(problem *work, const target *gpu, bool pinned) {
    (void)pinned;
    if (!has_tensor_cores(gpu, false)) return "this GPU does not have its kernel's tensor cores";
    const int bits_a = factor_bits(work, A), bits_b = factor_bits(work, B);
    if (bits_a < bits_b && !problem_can_transpose(work)) return NOT_TRANSPOSABLE;
    if (bits_a == bits_b ? is_better_transposed(work) : bits_a < bits_b) problem_transpose(work);
    const char *obstacle = type_obstacle(work);
    if (obstacle || !multiplies_integers(work) || group_k(work, LINE_BYTES)) return obstacle;
    work->accumulator = KILN_I32;
    return work->k > LONGEST_INTEGER_K ? "the sums of so long a k may pass i32" : NULL;
}

static const char *prepare_few_rows(problem *work, const target *gpu, bool pinned) {
    const char *obstacle = prepare_mma(work, gpu, pinned);
    return obstacle || pinned || problem_height(work) <= FEW_QUANTIZED_ROWS ? obstacle
                                                                            : "there are many rows";
}

static bool outside(int value, int lowest, int highest) {
    return value && (value < lowest || value > highest || !is_power_of_two(value));
}

static const char *stages_limit(const int32_t *values) {
    return values[AT_STAGES] == 1 ? "quantised factors need at least 2 stages" : NULL;
}

static const char *few_rows_limit(const int32_t *values, int size) {
    (void)size;
    if (outside(values[AT_M], 8, 16) || values[AT_N] > 128)
        return "for few_rows, m is 8 or 16, and n at most 128";
    if (outside(values[AT_K], 128, 1024)) return "for few_rows, k is 128, 256, 512 or 1024";
    return values[AT_CLUSTER] == 3 ? "a cluster is 1, 2 or 4 blocks" : stages_limit(values);
}

static const char *mma_limit(const int32_t *values, int size) {
    (void)size;
    if (outside(values[AT_M], 32, 128) || outside(values[AT_N], 32, 256))
        return "for mma, m is 32, 64 or 128, and n is 32, 64, 128 or 256";
    if (outside(values[AT_K], 64, 256)) return "for mma, k is 64, 128 or 256";
    return values[AT_CLUSTER] > 1 ? "the mma kernel has no clusters" : stages_limit(values);
}

static void add_step(plan *made, const problem *given, const tile_config *config,
                     const target *gpu) {
    problem own = *given, *work = &own;
    const arch_facts *arch = arch_facts_of(gpu->arch);
    const warp_layout warp = choose_warp_layout(work, config, arch);
    step *added = plan_add_step(made, config->m <= FEW_QUANTIZED_ROWS ? &few_rows : &mma,
                                work->call, config_tiles(config, work) * config->cluster_k,
                                (warp.warps + warp.loaders) * WARP_THREADS);
    added->cluster = (uint32_t)config->cluster_k;
    if (config->tma_codes)
        hopper_set_b_map(made, STEP_PARAMS(made, QuantizedTmaParams, 0), work, config->n);
    step_add_problem(made, work, config, QUANTIZED_OUT_WIDTH);
    step_add_matrices(made, work, config);
    STEP_CONSTANTS(made, QUANTIZED_MMA_CONSTANTS, .WARP_M = warp.m, .WARP_N = warp.n,
                   .SLICE_K = warp.slice_k, .STAGES = config->stages, .LOADER_WARPS = warp.loaders,
                   .TMA_CODES = config->tma_codes, .CLUSTER_K = config->cluster_k,
                   .BLOCKS_AN_SM = warp.places,
                   .LEAVES_ROOM = arch->pdl && 2 * warp.blocks_an_sm * config->shared_bytes <=
                                                   arch->shared_bytes,
                   .PRESCALED = is_prescaled(work), .RAGGED_SCALES = has_ragged_scales(work),
                   .ALIGNED_SCALES = has_aligned_scales(work, config->k),
                   .SCALES_IN_RUNS = has_scales_in_runs(work, A, config->k) << A |
                                     has_scales_in_runs(work, B, config->k) << B);
}

const matmul_kernel quantized_few_rows_kernel = {.limit = few_rows_limit,
                                                 .add_step = add_step,
                                                 .prepare = prepare_few_rows,
                                                 .reads = matrix_has_vector_rows,
                                                 .choose = choose_quantized_tile};

const matmul_kernel quantized_mma_kernel = {.limit = mma_limit,
                                            .add_step = add_step,
                                            .prepare = prepare_mma,
                                            .reads = matrix_has_vector_rows,
                                            .choose = choose_quantized_tile};
