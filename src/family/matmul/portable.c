/* The kernels that every architecture runs: on the CUDA cores, and on the tensor cores of sm_80. */
#include "family/matmul/kernels.h"

static bool outside(int value, int lowest, int highest) {
    return value && (value < lowest || value > highest || !is_power_of_two(value));
}

/* ---- CUDA cores ---- */

static const strategy general = {"general", "matmul/cores.cu", "matmul_cores", quantized_slots,
                                 .pdl = true};
static const strategy cores = {"cores", "matmul/cores.cu", "matmul_cores", quantized_slots,
                               .pdl = true};

static const char *cores_limit(const int32_t *values, int size) {
    if (outside(values[AT_M], 16, 128) || outside(values[AT_N], 32, 256))
        return "on the CUDA cores, m is 16, 32, 64 or 128, and n is 32, 64, 128 or 256";
    if (outside(values[AT_K], 8, 32)) return "on the CUDA cores, k is 8, 16 or 32";
    if (size == 8 && values[AT_N] > 128)
        return "f64 accumulators pass the registers when n is over 128";
    if (values[AT_STAGES] && values[AT_STAGES] != CORES_STAGES)
        return "the CUDA cores' kernel has 2 stages";
    return values[AT_CLUSTER] > 1 ? "only the wgmma kernel has clusters" : NULL;
}

static int cores_complete(int32_t *values, const problem *work, const arch_facts *arch) {
    (void)arch;
    values[AT_STAGES] = CORES_STAGES;
    return cores_shared_bytes(values[AT_M], values[AT_N], values[AT_K], accumulator_size(work));
}

static int load_width(const matrix *which, const tile_config *config, int widest) {
    if (which->quantized->format) {
        const int bytes = CORES_RUN_CODES / codes_a_byte(which->quantized);
        return !config->general && matrix_has_vectors(which, true, bytes) ? bytes : 1;
    }
    return !config->general && matrix_has_vectors(which, matrix_runs_along_rows(which), widest)
               ? widest
               : 1;
}

static void add_cores_step(plan *made, const strategy *kernel, const problem *work,
                           const tile_config *config, int64_t blocks) {
    const int own_m = config->m >= 128 ? 8 : 4, own_n = config->n >= 128 ? config->n / 16 : 4;
    const int width = VECTOR_BYTES / accumulator_size(work);
    plan_add_step(made, kernel, work->call, blocks, config->m / own_m * (config->n / own_n));
    step_add_problem(made, work, config, width);
    step_add_matrices(made, work, config);
    STEP_CONSTANTS(made, CORES_CONSTANTS, .OWN_M = own_m, .OWN_N = own_n,
                   .A_WIDTH = load_width(&work->matrices[A], config, width),
                   .B_WIDTH = load_width(&work->matrices[B], config, width));
}

static void cores_add_step(plan *made, const problem *work, const tile_config *config,
                           const target *gpu) {
    (void)gpu;
    add_cores_step(made, &cores, work, config, config_tiles(config, work));
}

void plan_matmul_general(problem *work, const target *gpu, plan *made) {
    enum { BLOCKS_PER_SM = 64 };
    tile_config config = plain_config(64, 64, 8);
    config.general = true;
    config.shared_bytes = cores_shared_bytes(config.m, config.n, config.k, accumulator_size(work));
    made->tile = (tile){.kernel = GENERAL_KERNEL};
    if (work->routing) plan_route(work, &config, gpu, made);
    add_cores_step(made, &general, work, &config,
                   min_i64(config_tiles(&config, work), (int64_t)gpu->sm_count * BLOCKS_PER_SM));
}

static const tile_cost *cores_tiles(const fitted_numbers *fitted, int size) {
    (void)size;
    return fitted->cores_tiles;
}

const matmul_kernel cores_kernel = {.tiles = cores_tiles,
                                    .limit = cores_limit,
                                    .complete = cores_complete,
                                    .add_step = cores_add_step};

void widen_integer_sums(problem *work) {
    if (problem_quantization(work, A)->format == FORMAT_I8 &&
        problem_quantization(work, B)->format == FORMAT_I8)
        work->accumulator = KILN_F64;
}

static const char *quantized_cores_limit(const int32_t *values, int size) {
    return values[AT_N] > 128 ? "with quantised factors on the CUDA cores, n is at most 128"
                              : cores_limit(values, size);
}

static const char *quantized_cores_prepare(problem *work, const target *gpu, bool pinned) {
    (void)gpu, (void)pinned;
    widen_integer_sums(work);
    if (is_better_transposed(work)) problem_transpose(work);
    return NULL;
}

const matmul_kernel quantized_cores_kernel = {.tiles = cores_tiles,
                                              .limit = quantized_cores_limit,
                                              .complete = cores_complete,
                                              .add_step = cores_add_step,
                                              .prepare = quantized_cores_prepare};

/* ---- Tensor cores ---- */

static const strategy mma = {"mma", "matmul/mma.cu", "matmul_mma", .pdl = true};

static const char *mma_limit(const int32_t *values, int size) {
    if (outside(values[AT_M], 64, 256) || outside(values[AT_N], 64, 256))
        return "for mma, m and n are 64, 128 or 256";
    if (values[AT_M] * values[AT_N] > 128 * 256)
        return "the accumulators of 256 by 256 pass the registers";
    if (outside(values[AT_K] * size, LINE_BYTES, 2 * LINE_BYTES))
        return "for mma, k is 128 or 256 bytes of elements";
    if (values[AT_STAGES] == 1) return "mma needs at least 2 stages";
    return values[AT_CLUSTER] > 1 ? "only the wgmma kernel has clusters" : NULL;
}

/* No more than every GPU with these tensor cores has, so that one kernel serves them all. */
static int mma_complete(int32_t *values, const problem *work, const arch_facts *arch) {
    enum { LEAST_SHARED = 99 * 1024 };
    (void)arch;
    const int stage = tile_stage_bytes(values, work);
    if (!values[AT_STAGES])
        values[AT_STAGES] = (int32_t)max_i64(min_i64(LEAST_SHARED / stage, 4), 2);
    return values[AT_STAGES] * stage;
}

void mma_add_warps_step(plan *made, const problem *work, const tile_config *config, int warp_m,
                        int warp_n) {
    const bool widened = problem_is_exact(work) && accumulator_size(work) == 4;
    int32_t in_words = 0;
    for (int side = A; side <= B && widened; side++)
        in_words |= f64_mma_copies_words(&work->matrices[side]) << side;
    plan_add_step(made, &mma, work->call, config_tiles(config, work),
                  config->m / warp_m * (config->n / warp_n) * WARP_THREADS);
    step_add_problem(made, work, config, 2);
    step_add_matrices(made, work, config);
    STEP_CONSTANTS(made, MMA_CONSTANTS, .WARP_M = warp_m, .WARP_N = warp_n, .WIDENED = widened,
                   .IN_WORDS = in_words, .STAGES = config->stages);
}

static void mma_add_step(plan *made, const problem *work, const tile_config *config,
                         const target *gpu) {
    (void)gpu;
    mma_add_warps_step(made, work, config, config->m > 64 ? 64 : 32, config->n > 64 ? 64 : 32);
}

static const tile_cost *mma_tiles(const fitted_numbers *fitted, int size) {
    (void)size;
    return fitted->mma_tiles;
}

const matmul_kernel mma_kernel = {
    .tiles = mma_tiles, .limit = mma_limit, .complete = mma_complete, .add_step = mma_add_step};

/* ---- Few rows ---- */

static const strategy few_rows = {"few_rows", "matmul/few_rows.cu", "matmul_few_rows", .pdl = true};

static const char *few_rows_limit(const int32_t *values, int size) {
    if (outside(values[AT_M], 8, 16) || outside(values[AT_N], 16, 64))
        return "for few_rows, m is 8 or 16, and n is 16, 32 or 64";
    if (outside(values[AT_K] * size, 512, 2048))
        return "for few_rows, k is 512, 1024 or 2048 bytes of elements";
    if (size == 8 && values[AT_N] > 32)
        return "f64 accumulators pass the registers when n is over 32";
    if (values[AT_STAGES] > 1) return "few_rows has 1 stage";
    return values[AT_CLUSTER] > 1 ? "only the wgmma kernel has clusters" : NULL;
}

static int few_rows_complete(int32_t *values, const problem *work, const arch_facts *arch) {
    (void)arch;
    values[AT_STAGES] = 1;
    return few_rows_shared_bytes(values[AT_M], values[AT_N], accumulator_size(work));
}

static void few_rows_add_step(plan *made, const problem *work, const tile_config *config,
                              const target *gpu) {
    (void)gpu;
    plan_add_step(made, &few_rows, work->call, config_tiles(config, work),
                  FEW_ROWS_WARPS * WARP_THREADS);
    step_add_problem(made, work, config, 1);
    step_add_matrices(made, work, config);
    STEP_CONSTANTS(made, FEW_ROWS_CONSTANTS, .EARLY = work->matrices[B].constant);
}

/* Deeper k-blocks put more loads in flight, which pays at one block an SM. Only three such blocks
 * fit an SM, which also spreads two to three each evenly. A constant weight, whose loads start
 * early, gains by them only along a long k, or where one holds all of k. */
static int few_rows_depth(const problem *work, const arch_facts *arch) {
    const int64_t places = arch->sm_count;
    const int64_t blocks = work->batches * problem_used_groups(work) * divide_up(work->n, 16);
    if (problem_height(work) > 8 || work->matrices[B].size > 2) return 1;
    const bool gains =
        (double)work->k >= arch->fitted->deep_few_rows_k || divide_up(work->k, 512) == 2;
    if (work->matrices[B].constant) return blocks <= places && gains ? 2 : 1;
    const bool suits = 2 * blocks <= 3 * places || (blocks > 2 * places && blocks <= 3 * places);
    return suits && work->k > 512 ? 2 : 1;
}

static const tile_cost *few_rows_tiles(const fitted_numbers *fitted, int size) {
    return size == 2 ? fitted->few_rows_tiles : fitted->wide_few_rows_tiles;
}

const matmul_kernel few_rows_kernel = {.tiles = few_rows_tiles,
                                       .limit = few_rows_limit,
                                       .complete = few_rows_complete,
                                       .add_step = few_rows_add_step,
                                       .depth = few_rows_depth};
