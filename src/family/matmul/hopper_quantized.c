/* The tile kernel "wgmma" for quantised factors: it passes each problem to the planner of two 8-bit
 * factors, or to that of one 16-bit and one quantised factor. */
#include "family/matmul/hopper.h"
#include "templates/matmul/quantized_wgmma_params.h"

/* Once the problem is prepared, a factor that is not quantised is A. */
static const matmul_kernel *kernel_for_size(int a_size) {
    return a_size == 1 ? &scaled_wgmma_kernel : &mixed_wgmma_kernel;
}

static const matmul_kernel *kernel_for(const problem *work) {
    return kernel_for_size(work->matrices[A].size);
}

int hopper_group_k(const problem *work, int most) {
    const int64_t block = common_divisor(problem_quantization(work, A)->block_k,
                                         problem_quantization(work, B)->block_k);
    return (int)common_divisor(block, most);
}

/* The vectors must fit a lane's registers, of which a warp that gathers has none to spare. */
static bool has_scale_run(const problem *work, int tile_k, int consumers, const int *rows,
                          int run) {
    const int group_k = hopper_group_k(work, tile_k), width = run * tile_k / group_k;
    int words = 0;
    for (int side = A; side <= B; side++) {
        const quantization *of = problem_quantization(work, side);
        for (int companion = 0; companion < COMPANION_END; companion++) {
            const matrix *which = &work->matrices[of->tensors[companion]];
            const int bytes = width * which->size;
            if (!which->is_inner) continue;
            if (of->block_k != group_k || group_k > PROMOTION_K || bytes < 4 ||
                bytes > VECTOR_BYTES || !matrix_has_vectors(which, true, width))
                return false;
            words += (int)divide_up(rows[side], WARP_THREADS) * bytes / 4;
        }
    }
    return width > 1 && words > 0 && words <= (consumers == 3 ? 12 : 20) &&
           !work->matrices[A].gathered;
}

int hopper_scale_run(const problem *work, int tile_k, int consumers, const int *rows) {
    enum { LONGEST_RUN = 4 };
    int run = LONGEST_RUN;
    while (run && !has_scale_run(work, tile_k, consumers, rows, run)) run /= 2;
    return run;
}

static const char *prepare(problem *work, const target *gpu, bool pinned) {
    const bool both =
        problem_quantization(work, A)->format && problem_quantization(work, B)->format;
    if (!has_wgmma(gpu)) return "this GPU does not have its kernel's tensor cores";
    if (problem_accumulator(work) != KILN_F32) return "its kernel does not multiply these types";
    const char *obstacle = wgmma_gather_obstacle(work);
    return obstacle
               ? obstacle
               : (both ? &scaled_wgmma_kernel : &mixed_wgmma_kernel)->prepare(work, gpu, pinned);
}

static bool reads(const matrix *which) {
    return matrix_runs_along_rows(which) && !matrix_is_nested(which) && wgmma_reads(which);
}

static const tile_cost *tiles(const fitted_numbers *fitted, int size) {
    return kernel_for_size(size)->tiles(fitted, size);
}

/* Those that hold for both planners. Each has its own among its obstacles. */
static const char *limit(const int32_t *values, int size) {
    const int m = values[AT_M], n = values[AT_N], k = values[AT_K];
    (void)size;
    if (m % 16 != 0 || (n && n < WGMMA_M))
        return "for wgmma, m is a multiple of 16, and n at least 64";
    if (k && k != 128 && k != 256) return "for wgmma with quantised factors, k is 128 or 256";
    if (values[AT_CLUSTER] == 3) return "a cluster is 1, 2 or 4 blocks";
    return values[AT_STAGES] == 1 ? "wgmma needs at least 2 stages" : NULL;
}

static const char *obstacle(const problem *work, const int32_t *values) {
    return kernel_for(work)->obstacle(work, values);
}

static int complete(int32_t *values, const problem *work, const arch_facts *arch) {
    return kernel_for(work)->complete(values, work, arch);
}

static void add_step(plan *made, const problem *work, const tile_config *config,
                     const target *gpu) {
    kernel_for(work)->add_step(made, work, config, gpu);
}

static double work_cycles(const problem *work, const fitted_numbers *fitted, int m, int n, int k) {
    return kernel_for(work)->work_cycles(work, fitted, m, n, k);
}

static double load_cycles(const problem *work, const tile_config *config,
                          const fitted_numbers *fitted, int64_t waves) {
    return kernel_for(work)->load_cycles(work, config, fitted, waves);
}

/* As for plain factors, but with one quantised factor a warp has 16 of the tile's columns. */
static bool can_sum_in_cluster(const problem *work, const tile_config *config, int blocks,
                               int shared_limit) {
    if (kernel_for(work) == &scaled_wgmma_kernel)
        return wgmma_kernel.can_sum_in_cluster(work, config, blocks, shared_limit);
    const int slot = SUBTILE_ROWS * config->m * accumulator_size(work);
    const int stage =
        (config->m * factor_bits(work, A) + config->n * factor_bits(work, B)) / 8 * config->k;
    return cluster_sum_slots(config->n / SUBTILE_ROWS, blocks) * slot <= config->stages * stage &&
           config->shared_bytes + CLUSTER_SUM_BYTES <= shared_limit;
}

const matmul_kernel quantized_wgmma_kernel = {.tiles = tiles,
                                              .limit = limit,
                                              .complete = complete,
                                              .add_step = add_step,
                                              .work_cycles = work_cycles,
                                              .load_cycles = load_cycles,
                                              .obstacle = obstacle,
                                              .can_sum_in_cluster = can_sum_in_cluster,
                                              .prepare = prepare,
                                              .reads = reads};
