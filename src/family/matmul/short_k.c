/* Plans templates/matmul/short_k.cu. Its tile follows from the call, so it has no values. */
#include "family/matmul/kernels.h"

static const strategy short_k = {"short_k", "matmul/short_k.cu", "matmul_short_k", .pdl = true};

enum { THREADS = 128, TILE_ROWS = 128, STEP_K = 16, LONGEST_K = 2 * STEP_K, LANES = 8 };

static const char *limit(const int32_t *values, int size) {
    (void)size;
    return has_any_value(values) ? "short_k has no values" : NULL;
}

const matmul_kernel short_k_kernel = {.limit = limit};

static bool reads_in_place(const matrix *which) {
    return which->rows.count == 1 && which->columns.count == 1 &&
           abs_i64(which->rows.inner.stride) <= INT32_MAX && matrix_has_vectors(which, true, LANES);
}

static const char *find_obstacle(const problem *work, const target *gpu) {
    if (!problem_can_transpose(work) || work->k > LONGEST_K)
        return "its kernel takes only a plain product or a pointwise conv, with k up to 32";
    if (work->matrices[A].size != 2 || !suits_tensor_cores(work, gpu))
        return "its kernel does not multiply these types";
    if (!reads_in_place(&work->matrices[A]) || !reads_in_place(&work->matrices[B]))
        return "its kernel cannot read an operand in this layout";
    return problem_is_invariant(work) ? NOT_INVARIANT : NULL;
}

/* The neighbouring outputs that a lane stores at once. Four lanes share a strip of columns. */
static int choose_run(const problem *work) {
    return work->n <= 2L * LANES || work->matrices[work->out].size > 2 ? LANES / 2 : LANES;
}

/* Single elements would take the epilogue far longer than in a kernel that stages them. */
static bool has_epilogue_in_vectors(const problem *work) {
    for (int i = FACTORS; i <= work->out; i++) {
        const matrix *each = &work->matrices[i];
        if (each->columns.inner.stride == 0 && i < work->out) continue;
        if (each->size > 2 || !matrix_has_vectors(each, true, choose_run(work))) return false;
    }
    return true;
}

/* Each warp loads B for itself, which is cheap only while B stays in the L1 cache. */
bool suits_short_k(const problem *work, const target *gpu) {
    enum { LEAST_ROWS = 8 * TILE_ROWS, LEAST_ASPECT = 4 };
    return work->k <= LONGEST_K && work->m >= max_i64(LEAST_ROWS, LEAST_ASPECT * work->n) &&
           !find_obstacle(work, gpu) && has_epilogue_in_vectors(work);
}

bool plan_short_k(const problem *work, const target *gpu, plan *made) {
    const char *obstacle = find_obstacle(work, gpu);
    if (obstacle) return plan_pass_over(made, obstacle);
    const int run = choose_run(work);
    /* A tile is two strips wide, unless one holds all the columns. */
    const int columns = work->n <= 4L * run ? 4 * run : 8 * run;
    const tile_config config =
        plain_config(TILE_ROWS, columns, work->k <= STEP_K ? STEP_K : LONGEST_K);
    made->tile = (tile){.kernel = KERNEL_SHORT_K};
    plan_add_step(made, &short_k, work->call, config_tiles(&config, work), THREADS);
    step_add_problem(made, work, &config, run);
    step_add_matrices(made, work, &config);
    STEP_CONSTANTS(made, SHORT_K_CONSTANTS, .RUN = run);
    return true;
}
