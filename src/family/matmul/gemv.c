/* The kernel for one row of x, or a few that each have an expert. Its tile follows from the call,
 * so it has no values. */
#include "family/matmul/kernels.h"

static const strategy gemv = {"gemv", "matmul/gemv.cu", "matmul_gemv", .pdl = true};

enum { MOST_UNITS = 1024, LEAST_STAGES = 8, STAGE_BYTES = 2 * GEMV_ROW_BYTES };
enum { WARPS = 8, THREADS = WARPS * WARP_THREADS };

static const char *gemv_limit(const int32_t *values, int size) {
    (void)size;
    return has_any_value(values) ? "gemv has no tile values" : NULL;
}

const matmul_kernel gemv_kernel = {.limit = gemv_limit};

static bool is_in_runs(const matrix *which) {
    return which->columns.count == 1 && matrix_has_vectors(which, true, VECTOR_BYTES / which->size);
}

static const char *find_obstacle(const problem *work, const target *gpu) {
    const matrix *x = &work->matrices[A], *weight = &work->matrices[B];
    if (!arch_facts_of(gpu->arch)->pdl) return "its kernel needs sm_90 or later";
    if (work->batches != 1 || (work->routing ? !suits_row_by_row(work) : work->m != 1))
        return "its kernel takes only one row, or a few among many experts";
    if (problem_is_invariant(work)) return NOT_INVARIANT;
    if (has_quantized_factor(work->call->spec) || x->size != 2 || weight->dtype != x->dtype ||
        problem_accumulator(work) != KILN_F32)
        return "its kernel does not multiply these types";
    if (!is_in_runs(x) || !is_in_runs(weight) || work->k == 0 ||
        work->k * x->size % GEMV_QUAD_BYTES != 0)
        return "its kernel cannot read an operand in this layout";
    return problem_is_small(work) ? NULL : TOO_LARGE;
}

bool suits_gemv(const problem *work) {
    const bool has_rows =
        work->routing ? suits_row_by_row(work) : work->m == 1 && work->matrices[B].constant;
    return has_rows && work->k * work->matrices[B].size >= GEMV_ROW_BYTES / 2;
}

/* Gives where the next part of shared memory starts. */
static int32_t take_lines(int64_t *used, int64_t bytes) {
    const int32_t start = (int32_t)*used;
    *used += divide_up(bytes, LINE_BYTES) * LINE_BYTES;
    return start;
}

bool plan_gemv(problem *work, const target *gpu, plan *made) {
    const char *obstacle = find_obstacle(work, gpu);
    if (obstacle) return plan_pass_over(made, obstacle);

    const int tile_k = GEMV_ROW_BYTES / 2;
    const int64_t k_blocks = divide_up(work->k, tile_k), pairs = divide_up(work->n, 2);
    const int64_t most_pairs = max_i64(min_i64(MOST_UNITS / k_blocks, THREADS), 1);
    const int64_t wave = max_i64(gpu->sm_count / work->m, 1);
    const int64_t blocks = min_i64(divide_up(pairs, most_pairs * wave) * wave, pairs);
    const int64_t units = divide_up(pairs, blocks) * k_blocks;

    GemvParams params = {.k_blocks = make_divisor(k_blocks, false),
                         .block_pairs = (int32_t)(pairs / blocks),
                         .larger_blocks = (int32_t)(pairs % blocks)};
    int64_t used = k_blocks * tile_k * 2;
    params.partials_at = take_lines(&used, max_i64(8 * units, work->normalizes ? 2 * work->k : 0));
    params.squares_at = take_lines(&used, 4 * WARPS);
    params.barriers_at = take_lines(&used, 8 * units);
    params.ring_at = take_lines(&used, 0);
    const int64_t room = (arch_facts_of(gpu->arch)->shared_bytes - RESERVED_SHARED_BYTES) / 2;
    if (room - used < LEAST_STAGES * STAGE_BYTES)
        return plan_pass_over(made, "its kernel has no room for so long an x");
    params.stages = (int32_t)((room - used) / STAGE_BYTES);

    const bool early = work->matrices[B].constant && !work->routing;
    /* An x that differs by expert comes from a routed product, so the ids are older than it. Any
     * other guess would mostly fetch the wrong experts. */
    const bool knows_rows = !work->routing || layout_mode(&work->matrices[A].rows, 0).stride != 0;
    params.prefetched = !early && knows_rows ? params.stages : 0;

    made->tile = (tile){.kernel = KERNEL_GEMV};
    tile_config config = plain_config(1, 2, tile_k);
    config.row_by_row = work->routing != NOT_ROUTED;
    step *added = plan_add_step(made, &gemv, work->call, blocks * work->m, THREADS);
    step_add_problem(made, work, &config, 1);
    /* Always the same, since a kernel's limit is set when it loads. */
    added->shared_bytes = (uint32_t)room;
    STEP_COPY_PARAMS(made, GemvParams, &params);
    step_add_matrices(made, work, &config);
    STEP_CONSTANTS(made, FEW_ROWS_CONSTANTS, .EARLY = early);
    return true;
}
