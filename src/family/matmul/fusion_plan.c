/* The kernels for few rows apply the norm and the rotary embedding themselves, since a launch would
 * cost more than the work. Beside any other kernel, each is a step of its own. */
#include "family/matmul/fusion.h"
#include "family/matmul/kernels.h"

enum { STEP_THREADS = NORM_WARPS * WARP_THREADS, ROTARY_WIDTH = 4 };

static const strategy normalize = {"normalize", "matmul/normalize.cu", "matmul_normalize",
                                   .pdl = true};
static const strategy rotate = {"rotate", "matmul/rotate.cu", "matmul_rotate", .pdl = true};

/* A problem of the same call, with rows of its own, that reaches no tensor yet. Its users
 * are never inlined, which would keep it on the stack while the product is planned. */
static problem side_problem(const problem *work) {
    problem side = *work;
    side.routing = NOT_ROUTED;
    side.groups = 1;
    side.gated = side.has_bias = side.normalizes = side.rotates = false;
    side.outer_scales = 0;
    for (matrix *each = side.matrices; each <= &side.matrices[side.last]; each++) {
        matrix_clear(each);
        each->gathered = false;
    }
    return side;
}

static void add_step(plan *made, const strategy *kernel, const problem *work, tile_config config,
                     int width, bool general) {
    config.general = general || !problem_is_small(work);
    plan_add_step(made, kernel, work->call, min_i64(config_tiles(&config, work), MAX_BLOCKS),
                  STEP_THREADS);
    step_add_problem(made, work, &config, 1);
    STEP_CONSTANTS(made, FUSION_STEP_CONSTANTS, .WIDTH = config.general ? 1 : width,
                   .HEAD_NORM = work->rotates && matmul_of(work->call->spec)->head_norm);
    step_add_matrices(made, work, &config);
}

/* Points the problem at a normalised copy of x, in aligned rows of scratch memory. */
__attribute__((noinline)) static void plan_normalize(problem *work, bool general, plan *made) {
    matrix *x = &work->matrices[A];
    const int width = VECTOR_BYTES / x->size;
    const int64_t pitch = divide_up(work->k * x->size, LINE_BYTES) * LINE_BYTES / x->size;
    problem side = side_problem(work);
    side.normalizes = true;
    side.n = 1;
    problem_reach_norm(&side);
    side.matrices[A].columns = x->columns;
    side.matrices[A].rows = layout_renumber(work->pool, &x->rows, pitch, &side.m);
    x->data = plan_add_scratch(made, (size_t)(side.m * pitch * x->size));
    x->columns = (layout){{work->k, 1}, 1, NULL};
    side.matrices[B] = side.matrices[A];
    side.matrices[B].data = x->data;
    side.matrices[B].rows = layout_of(side.m, pitch);
    side.matrices[B].columns = x->columns;

    const bool long_rows = !general && work->k >= (int64_t)STEP_THREADS * width;
    tile_config config = plain_config(long_rows ? 1 : NORM_WARPS, 1, 1);
    config.shared_bytes = NORM_WARPS * dtype_size(made->real);
    const bool in_vectors =
        matrix_has_full_vectors(&side.matrices[A], true) &&
        matrix_has_full_vectors(&side.matrices[matmul_of(work->call->spec)->norm_weight], true);
    add_step(made, &normalize, &side, config, in_vectors ? width : 1, general);
}

static bool has_wide_cache(const problem *work) {
    return max_i64(work->n, qkv_sizes_of(work->call).slots) > INT32_MAX / 2;
}

__attribute__((noinline)) static void plan_rotate(const problem *work, bool general, plan *made) {
    const qkv_sizes sizes = qkv_sizes_of(work->call);
    general |= has_wide_cache(work);
    problem side = side_problem(work);
    side.rotates = true;
    side.n = sizes.heads;
    side.k = 1;
    side.matrices[work->out] = work->matrices[work->out];
    problem_reach_rotary(&side);

    const int rotary = matmul_of(work->call->spec)->rotary;
    const int widest = (int)min_i64(ROTARY_WIDTH, VECTOR_BYTES / work->matrices[work->out].size);
    bool in_vectors = !general && sizes.head_size / 2 % widest == 0;
    for (int i = rotary; i <= cache_index(work->call->spec); i++)
        in_vectors &= i == rotary + SLOTS || matrix_has_vectors(&side.matrices[i], true, widest);
    int lanes = WARP_THREADS;
    while (in_vectors && lanes > 1 && lanes * widest >= sizes.head_size) lanes /= 2;
    add_step(made, &rotate, &side, plain_config(1, STEP_THREADS / lanes, 1),
             in_vectors ? widest : 1, general);
}

static bool suits_few_rows(const problem *work, const tile *wanted) {
    return (!wanted->kernel || wanted->kernel == KERNEL_FEW_ROWS) && !problem_is_invariant(work) &&
           problem_height(work) <= LOWEST_TILE && wanted->values[AT_M] <= LOWEST_TILE &&
           work->matrices[A].size == 2 && work->k > 0 && work->groups > 0 &&
           matrix_has_full_vectors(&work->matrices[A], true) &&
           matrix_has_full_vectors(&work->matrices[B], true);
}

/* Has the kernel do what it can. False if that is nothing. */
static bool fuse(problem *work, bool with_norm) {
    const matmul_settings *settings = matmul_of(work->call->spec);
    if (with_norm) {
        problem_reach_norm(work);
        work->normalizes = matrix_has_full_vectors(&work->matrices[settings->norm_weight], true);
    }
    if (settings->rotary && !settings->head_norm && !has_wide_cache(work)) {
        problem_reach_rotary(work);
        work->rotates = work->matrices[B].by_rows = true;
    }
    return (work->normalizes || work->rotates) && problem_is_small(work);
}

/* With a quantised weight, a tile has one row of x, which lies in the stages' idle rows. Otherwise
 * every block normalises x again, which in a long product costs more than a launch. */
static bool may_normalize(const problem *work, const target *gpu) {
    enum { LAUNCHES = 16 };
    if (has_quantized_factor(work->call->spec)) return work->m == 1 || suits_row_by_row(work);
    const fitted_numbers *fitted = arch_facts_of(gpu->arch)->fitted;
    return problem_weight_bytes(work) / fitted->read_bytes_a_cycle <
           LAUNCHES * fitted->kernel_cycles;
}

static bool has_room_for_row(const problem *work, const tile *chosen) {
    return !work->normalizes || !has_quantized_factor(work->call->spec) ||
           work->k <= (int64_t)LOWEST_TILE * chosen->values[AT_STAGES] * chosen->values[AT_K];
}

typedef bool problem_planner(problem *work, const target *gpu, plan *made);

static bool plan_steps(problem *work, const target *gpu, plan *made,
                       problem_planner *plan_problem) {
    const matmul_settings *settings = matmul_of(work->call->spec);
    const bool general = made->tile.kernel == GENERAL_KERNEL;
    if (settings->norm_weight && !work->normalizes && work->k > 0)
        plan_normalize(work, general, made);
    if (!plan_problem(work, gpu, made)) return false;
    if (!settings->rotary || work->rotates) return true;
    problem_build(work, work->pool, work->call);
    plan_rotate(work, general, made);
    return true;
}

/* A planner changes its problem, which is too large to keep a copy of on the stack. */
static void start_over(problem *work, const tile *wanted, plan *made) {
    plan_restart(made, wanted);
    problem_build(work, work->pool, work->call);
}

bool plan_with_fusions(const call *bound, const target *gpu, plan *made,
                       problem_planner *plan_problem) {
    if (bound->extents[bound->spec->input_count].count == 0) return true;
    const matmul_settings *settings = matmul_of(bound->spec);
    const tile wanted = made->tile;
    mode_pool pool;
    problem work;
    problem_build(&work, &pool, bound);
    if (wanted.kernel == KERNEL_GEMV || (tile_is_empty(&wanted) && suits_gemv(&work))) {
        fuse(&work, settings->norm_weight);
        if (plan_steps(&work, gpu, made, plan_gemv)) return true;
        if (wanted.kernel) return false;
        start_over(&work, &wanted, made);
    }
    const bool fuses =
        (settings->norm_weight || settings->rotary) && suits_few_rows(&work, &wanted);
    for (int with_norm = settings->norm_weight && may_normalize(&work, gpu);
         fuses && with_norm >= 0; with_norm--) {
        made->tile.kernel = KERNEL_FEW_ROWS;
        made->tile.values[AT_M] = LOWEST_TILE;
        if (fuse(&work, with_norm) && plan_steps(&work, gpu, made, plan_problem) &&
            has_room_for_row(&work, &made->tile))
            return true;
        start_over(&work, &wanted, made);
    }
    return plan_steps(&work, gpu, made, plan_problem);
}
