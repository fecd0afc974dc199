/* The forms of the kernel `few_rows` that serve only f32 and f64, on the CUDA cores. */
#include "family/matmul/kernels.h"

static bool runs_in_vectors(const matrix *which, bool k_major) {
    return matrix_runs_along_rows(which) == k_major && matrix_has_full_vectors(which, k_major);
}

static bool needs_no_conversion(const problem *work) {
    return work->matrices[A].dtype == problem_accumulator(work) &&
           work->matrices[B].dtype == problem_accumulator(work);
}

/* ---- One row. Its tile follows from the call, so it has no values. ---- */

static const strategy one_row = {"few_rows", "matmul/one_row.cu", "matmul_one_row", .pdl = true};

enum { BLOCK_ROWS = 2 /* of B */, PASSES = 4, MOST_THREADS = 256 };

/* It never splits k, so a long one needs a block for each SM. A short one leaves lanes idle. */
static bool suits_one_row(const problem *work, const target *gpu) {
    const int64_t vectors = work->k * work->matrices[B].size / VECTOR_BYTES;
    if (work->m != 1 || problem_is_invariant(work) || !needs_no_conversion(work) || work->routing ||
        work->matrices[A].window || !runs_in_vectors(&work->matrices[A], true) ||
        !runs_in_vectors(&work->matrices[B], true))
        return false;
    return vectors / WARP_THREADS >= 2 &&
           (vectors / PASSES <= MOST_THREADS ||
            work->batches * work->n / BLOCK_ROWS >= usual_sm_count(gpu));
}

bool plan_one_row(const problem *work, const target *gpu, plan *made) {
    if (!suits_one_row(work, gpu)) return false;
    const int size = accumulator_size(work), own_k = PASSES * VECTOR_BYTES / size;
    const int threads = work->k / own_k <= MOST_THREADS / 2 ? MOST_THREADS / 4 : MOST_THREADS;
    tile_config config = plain_config(1, BLOCK_ROWS, threads * own_k);
    config.shared_bytes = threads / WARP_THREADS * config.n * size;
    if (config_tiles(&config, work) > MAX_BLOCKS / 2) return false;
    made->tile = (tile){.kernel = KERNEL_FEW_ROWS};
    plan_add_step(made, &one_row, work->call, config_tiles(&config, work), threads);
    step_add_problem(made, work, &config, 1);
    step_add_matrices(made, work, &config);
    STEP_CONSTANTS(made, FEW_ROWS_CONSTANTS, .EARLY = work->matrices[B].constant);
    return true;
}

/* ---- Few rows, by a B that is not K-major ---- */

static const strategy across = {"few_rows", "matmul/few_rows_across.cu", "matmul_few_rows_across",
                                .pdl = true};

bool few_rows_reads_across(const problem *work) {
    return needs_no_conversion(work) && !work->routing && !work->gated &&
           runs_in_vectors(&work->matrices[B], false) &&
           work->k * work->matrices[B].size % VECTOR_BYTES == 0;
}

/* A thread holds from one square of B to as many as fill 64 registers. */
static const char *across_limit(const int32_t *values, int size) {
    enum { THREADS = FEW_ROWS_WARPS * WARP_THREADS };
    const int own_bytes = values[AT_N] * values[AT_K] * size / THREADS;
    if (!is_power_of_two(own_bytes) || own_bytes < VECTOR_BYTES * VECTOR_BYTES / size ||
        own_bytes > 256)
        return "for few_rows and a b that is not K-major, n by k is 16, 32 or 64 KB of f32";
    int32_t others[MAX_TILE_PARAMETERS] = {0};
    for (int i = AT_M; i <= AT_SPLIT_K; i++) others[i] = i == AT_K ? 0 : values[i];
    return few_rows_kernel.limit(others, size);
}

static int across_complete(int32_t *values, const problem *work, const arch_facts *arch) {
    values[AT_STAGES] = 1;
    (void)arch;
    return few_rows_shared_bytes(values[AT_M], values[AT_N], accumulator_size(work));
}

static void across_add_step(plan *made, const problem *work, const tile_config *config,
                            const target *gpu) {
    (void)gpu;
    plan_add_step(made, &across, work->call, config_tiles(config, work),
                  FEW_ROWS_WARPS * WARP_THREADS);
    step_add_problem(made, work, config, 1);
    step_add_matrices(made, work, config);
}

static const tile_cost *across_tiles(const fitted_numbers *fitted, int size) {
    (void)size;
    return fitted->across_few_rows_tiles;
}

const matmul_kernel few_rows_across_kernel = {.tiles = across_tiles,
                                              .limit = across_limit,
                                              .complete = across_complete,
                                              .add_step = across_add_step};
