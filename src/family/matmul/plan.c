/* Chooses a kernel by the call's types and layouts, and then its tile by a model of the time. */
#include "family/matmul/few_rows_choice.h"
#include "family/matmul/hopper.h"
#include "family/matmul/peeling.h"

#define NO_WINDOW "of the convolutions, its kernel takes only pointwise ones"

static const char *broken_at_every_size(int kernel, const int32_t *values) {
    const matmul_kernel *own = matmul_kernel_of(kernel);
    const matmul_kernel *exact = kernel == KERNEL_MMA ? &f64_mma_kernel : own;
    const bool suits_exact =
        !is_wgmma(kernel) && !(exact->limit(values, 8) && exact->limit(values, 4));
    return suits_exact || !own->limit(values, 4) ? NULL : own->limit(values, 2);
}

static kiln_status check_tile(const tile *chosen) {
    return check_kernel_limits(chosen, KERNEL_END, broken_at_every_size);
}

const char *const matmul_kernel_names[] = {
    "general",   "cores",        "mma",  "wgmma", "few_rows", "small", "pingpong",
    "depthwise", "few_channels", "halo", "gemv",  "short_k",  NULL};

const tile_form matmul_tiles = {
    .kernels = matmul_kernel_names,
    .parameters = MATMUL_TILE_PARAMETERS(PORTABLE_CLUSTER),
    .check = check_tile,
    .search = {SEARCH_KERNELS(KERNEL_CORES, KERNEL_MMA, KERNEL_WGMMA, KERNEL_FEW_ROWS,
                              KERNEL_PINGPONG),
               SEARCH_VALUES(AT_M, 8, 16, 32, 64, 96, 128, 160, 192, 256),
               SEARCH_VALUES(AT_N, 16, 32, 64, 96, 112, 128, 160, 192, 224, 256),
               SEARCH_VALUES(AT_K, 8, 16, 32, 64, 128, 512, 1024),
               SEARCH_VALUES(AT_STAGES, 1, 2, 3, 4, 6, 8), SEARCH_VALUES(AT_CLUSTER, 1, 2, 4, 8),
               SEARCH_VALUES(AT_SPLIT_K, 1, 2, 4, 8)},
};

/* The kernel whose GPUs, types and layouts this one takes. */
static int base_kernel(int kernel) { return kernel == KERNEL_PINGPONG ? KERNEL_WGMMA : kernel; }

static bool reads_in_place(int kernel, const problem *work, int side) {
    const matrix *which = &work->matrices[side];
    const bool k_major = matrix_runs_along_rows(which);
    const bool widened = kernel == KERNEL_MMA && which->size == 4 && problem_is_exact(work);
    if (kernel == KERNEL_CORES || (widened && f64_mma_copies_words(which))) return true;
    if (kernel == KERNEL_FEW_ROWS && !k_major) return side == B && few_rows_reads_across(work);
    /* Only these can be transposed, and only on their way out of shared memory. */
    const bool as_fragments = widened || (kernel == KERNEL_WGMMA && side == A && which->size == 4);
    if (!k_major && dtype_table[which->dtype].bits != 16 && !as_fragments) return false;
    return kernel == KERNEL_WGMMA ? wgmma_reads(which) : matrix_has_full_vectors(which, k_major);
}

/* Whether a view has far more elements than memory, as one that is expanded along k does. */
static bool repeats_itself(const matrix *which) {
    const layout *const layouts[] = {&which->rows, &which->columns, &which->batch};
    double copied = 1, reach = 1;
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        for (int d = 0; d < layouts[i]->count; d++) {
            const Mode each = layout_mode(layouts[i], d);
            if (layouts[i] != &which->batch || each.stride != 0) copied *= (double)each.extent;
            reach += (double)(each.extent - 1) * (double)abs_i64(each.stride);
        }
    }
    return copied > 2 * reach;
}

bool problem_is_tiny(const problem *work) {
    return (double)work->batches * (double)work->m * (double)work->n * (double)work->k < 0x1p22;
}

/* A copy pays when the product is not tiny, and reads the operand many times over or is the lesser
 * part of its traffic. Tiled operands and windows are never copied. */
bool worth_packing(const problem *work, int kernel, int side, bool pinned) {
    const int64_t rows[] = {[A] = problem_height(work), [B] = work->n};
    const int64_t own = rows[side], other = rows[!side];
    const matrix *which = &work->matrices[side];
    if (which->tiled || which->window || repeats_itself(which)) return false;
    if (pinned || problem_is_invariant(work)) return true;
    if (kernel == KERNEL_FEW_ROWS && side == B) return false;
    return !problem_is_tiny(work) && (other > FEW_ROWS || own < other);
}

/* Of the tensor cores, only those for f64 keep all the bits of an f32. */
static bool has_tensor_type(const problem *work, const target *gpu, int kernel) {
    if (work->matrices[A].dtype == KILN_F64) return arch_facts_of(gpu->arch)->f64_mma_rate > 0;
    return !is_exact_f32(work) || (kernel == KERNEL_MMA && widens_f32(gpu));
}

static const char *type_obstacle(const problem *work, const target *gpu, int kernel) {
    const kiln_dtype dtype = work->matrices[A].dtype;
    if (!dtype_table[dtype].mma || dtype != work->matrices[B].dtype ||
        problem_accumulator(work) != (dtype == KILN_F64 ? KILN_F64 : KILN_F32) ||
        (kernel == KERNEL_WGMMA && dtype == KILN_F64))
        return "its kernel does not multiply these types";
    if (kernel == KERNEL_FEW_ROWS && dtype == problem_accumulator(work)) return NULL;
    if (!has_tensor_type(work, gpu, kernel)) return "its kernel does not multiply these types";
    return has_tensor_cores(gpu, kernel == KERNEL_WGMMA)
               ? NULL
               : "this GPU does not have its kernel's tensor cores";
}

bool suits_tensor_cores(const problem *work, const target *gpu) {
    return !type_obstacle(work, gpu, KERNEL_MMA);
}

/* The tensor cores' kernels keep where a row starts as an i32 that counts vectors. */
static const char *window_obstacle(const matrix *x, int kernel) {
    if (kernel == KERNEL_FEW_ROWS) return NO_WINDOW;
    if (matrix_im2col_axes(x)) return kernel == KERNEL_WGMMA ? NULL : "its kernel has no TMA";
    double reach = (double)abs_i64(x->window->params.origin);
    for (int d = 0; d < x->rows.count; d++) {
        const Mode each = layout_mode(&x->rows, d);
        reach += (double)each.extent * (double)abs_i64(each.stride);
    }
    return reach * x->size / VECTOR_BYTES > INT32_MAX ? TOO_LARGE : NULL;
}

static const char *find_obstacle(const problem *work, const target *gpu, int kernel, bool pinned) {
    if (kernel == KERNEL_CORES) return NULL;
    if (kernel == KERNEL_GEMV) return "its kernel takes no convolutions";
    if (kernel == KERNEL_DEPTHWISE) return NOT_DEPTHWISE;
    if (kernel == KERNEL_FEW_CHANNELS) return NOT_FEW_CHANNELS;
    if (kernel == KERNEL_HALO) return NOT_HALO;
    const char *obstacle = type_obstacle(work, gpu, kernel);
    if (!obstacle && work->matrices[A].window)
        obstacle = window_obstacle(&work->matrices[A], kernel);
    if (!obstacle && kernel == KERNEL_WGMMA) obstacle = wgmma_gather_obstacle(work);
    if (obstacle) return obstacle;
    if (kernel == KERNEL_FEW_ROWS && problem_is_invariant(work)) return NOT_INVARIANT;
    if (kernel == KERNEL_FEW_ROWS && !pinned && !suits_few_rows(work, gpu))
        return "there are many rows";
    for (int side = A; side <= B; side++)
        if (!reads_in_place(kernel, work, side) && !worth_packing(work, kernel, side, pinned))
            return "its kernel cannot read an operand in this layout";
    return NULL;
}

/* For a kernel that takes the problem. */
static const char *choose_tile(const problem *work, const target *gpu, const tile *wanted,
                               int kernel, schedule *best) {
    tile with_kernel = *wanted;
    with_kernel.kernel = kernel;
    return schedule_choose(work, gpu, &with_kernel, best);
}

/* In exact f32, few_rows gives way to a tiled kernel that the model expects to be faster. */
static void offer_tiled(const problem *work, const target *gpu, const tile *wanted,
                        schedule *best) {
    const int kernel = find_obstacle(work, gpu, KERNEL_MMA, false) ? KERNEL_CORES : KERNEL_MMA;
    schedule other;
    if (!is_exact_f32(work) || few_rows_is_brief(work, gpu)) return;
    const bool across = kernel == KERNEL_MMA && few_rows_reads_across(work);
    const bool contested =
        across ? few_rows_is_slow_across(work, gpu)
               : problem_height(work) > (kernel == KERNEL_MMA ? FEW_ROWS / 2 : FEW_ROWS);
    if (contested && !choose_tile(work, gpu, wanted, kernel, &other) &&
        (across || other.cycles < best->cycles))
        *best = other;
}

/* Values alone never take a call off the tensor cores, except in exact f32. */
static const char *choose_kernel(const problem *work, const target *gpu, const tile *wanted,
                                 schedule *best) {
    static const int order[] = {KERNEL_FEW_ROWS, KERNEL_WGMMA, KERNEL_MMA, KERNEL_CORES};
    if (wanted->kernel) {
        const char *obstacle = find_obstacle(work, gpu, base_kernel(wanted->kernel), true);
        return obstacle ? obstacle : schedule_choose(work, gpu, wanted, best);
    }
    const char *reason = NULL;
    for (size_t i = 0; i < COUNT_OF(order) && !(reason && order[i] == KERNEL_CORES); i++) {
        if (find_obstacle(work, gpu, order[i], false)) continue;
        const char *obstacle = choose_tile(work, gpu, wanted, order[i], best);
        if (!obstacle && order[i] == KERNEL_FEW_ROWS) offer_tiled(work, gpu, wanted, best);
        if (!obstacle) return NULL;
        if (!reason && !(order[i] == KERNEL_MMA && is_exact_f32(work))) reason = obstacle;
    }
    return reason;
}

/* A small product whose factors are no whole vectors takes as long as its kernels need to start.
 * The shortest code wins: one small tile along a short k, or else copies and few_rows. */
static bool choose_unaligned(const problem *work, const target *gpu, schedule *best) {
    const matmul_limits *limits = &arch_facts_of(gpu->arch)->fitted->matmul;
    if ((double)work->m * (double)work->n * (double)work->k > limits->unaligned_products ||
        work->batches > 1 || work->matrices[A].size != 2 || !has_wgmma(gpu) ||
        !problem_can_transpose(work) || problem_is_invariant(work) ||
        reads_in_place(KERNEL_MMA, work, A) || reads_in_place(KERNEL_MMA, work, B))
        return false;
    const tile cores = {KERNEL_CORES, {32, 32, 8}}, few_rows = {.kernel = KERNEL_FEW_ROWS};
    return !choose_kernel(work, gpu,
                          (double)work->k <= limits->unaligned_cores_k ? &cores : &few_rows, best);
}

/* A transposed output is stored an element at a time. With many rows of 16 bits, that costs more
 * than the tensor cores' idle columns, unless few_rows has a long k to make up for it. */
static bool is_tall_and_narrow(const problem *work) {
    const bool has_long_k =
        work->n <= FEW_ROWS / 2 && work->k * 2 >= FEW_ROWS_WARPS * 4 * VECTOR_BYTES;
    return work->matrices[A].size == 2 && work->m > WGMMA_M * FEW_ROWS && !has_long_k;
}

/* The few rows are A's; failing that, the output runs along its rows. */
bool is_better_transposed(const problem *work) {
    if (problem_is_invariant(work) || !problem_can_transpose(work)) return false;
    if (min_i64(work->m, work->n) <= FEW_ROWS && !is_tall_and_narrow(work))
        return work->n < work->m;
    return !matrix_runs_along_rows(&work->matrices[work->out]);
}

/* In tf32, wgmma needs a K-major B. Swapping the factors spares a copy of one that is not, or
 * makes it a copy of the smaller one. */
static void spare_tf32_copy(problem *work, const target *gpu, int kernel) {
    const matrix *a = &work->matrices[A], *b = &work->matrices[B];
    if (!wgmma_reads_through_registers(b) || problem_is_exact(work) || !has_wgmma(gpu) ||
        (kernel && !is_wgmma(kernel)) || problem_is_invariant(work) ||
        !problem_can_transpose(work) || !wgmma_reads(b) || a->tiled ||
        min_i64(work->m, work->n) <= FEW_ROWS ||
        (work->m >= work->n && !(matrix_runs_along_rows(a) && wgmma_reads(a))))
        return;
    problem_transpose(work);
    const bool stores_well =
        matrix_runs_along_rows(&work->matrices[work->out]) || wgmma_stores_transposed(work);
    if (!stores_well) problem_transpose(work);
}

/* TMA cannot load a box across a gap in A's rows, as between the items of a sliced batch. Giving
 * each item its own tiles leaves more rows of them empty, but spares a copy. */
static void spare_gap_copy(problem *work, const target *gpu, const tile *wanted, schedule *best) {
    if (work->matrices[A].rows.count == 1 || work->matrices[A].tiled ||
        reads_in_place(KERNEL_WGMMA, work, A))
        return;
    const fitted_numbers *fitted = arch_facts_of(gpu->arch)->fitted;
    const double bytes = (double)work->m * (double)work->k * work->matrices[A].size;
    const double copy_cycles = fitted->kernel_cycles + 2 * bytes / fitted->read_bytes_a_cycle;
    problem batched = *work;
    schedule other;
    if (problem_unfold_rows(&batched) && reads_in_place(KERNEL_WGMMA, &batched, A) &&
        !choose_tile(&batched, gpu, wanted, best->tile.kernel, &other) &&
        other.cycles < best->cycles + copy_cycles)
        *work = batched, *best = other;
}

static void add_product(const problem *work, const target *gpu, const schedule *how, plan *made) {
    tile_config config = how->config;
    const int64_t partials = config.splits * work->batches * work->m * partials_pitch(work->n);
    if (leaves_partials(&config))
        config.partials = plan_add_scratch(made, (size_t)(partials * accumulator_size(work)));
    matmul_kernel_for(work, how->tile.kernel)->add_step(made, work, &config, gpu);
    if (leaves_partials(&config)) plan_matmul_finish(work, &config, made);
}

void plan_schedule(problem *work, const target *gpu, schedule *how, plan *made) {
    if (work->routing) plan_route(work, &how->config, gpu, made);
    if (how->tail_start) {
        problem first = *work;
        problem_narrow(&first, how->tail_side, 0, how->tail_start);
        add_product(&first, gpu, how, made);
        problem_narrow(work, how->tail_side, how->tail_start,
                       problem_rows(work, how->tail_side) - how->tail_start);
        how->config.splits = how->tail_splits;
        how->config.cluster_sums = how->tail_in_clusters;
    }
    add_product(work, gpu, how, made);
}

bool plan_product(problem *work, const target *gpu, plan *made) {
    /* Unsplit, the tiled kernels add up an element's products in one order at every tile. */
    if (problem_is_invariant(work)) made->tile.values[AT_SPLIT_K] = 1;
    const tile wanted = made->tile;
    const bool windowed = work->matrices[A].window;
    if (wanted.kernel == KERNEL_SMALL && windowed) return plan_pass_over(made, NO_WINDOW);
    if (wanted.kernel == KERNEL_SMALL)
        return problem_is_invariant(work) ? plan_pass_over(made, NOT_INVARIANT)
                                          : plan_small(work, gpu, made);
    if (tile_is_empty(&wanted) && !windowed && products_are_small(work, gpu) &&
        plan_small(work, gpu, made))
        return true;
    if (wanted.kernel == KERNEL_SHORT_K || (tile_is_empty(&wanted) && suits_short_k(work, gpu)))
        return plan_short_k(work, gpu, made);
    if ((!wanted.kernel || wanted.kernel == KERNEL_FEW_ROWS) && !has_any_value(wanted.values) &&
        plan_one_row(work, gpu, made))
        return true;

    spare_tf32_copy(work, gpu, wanted.kernel);
    schedule best = {0};
    const bool chosen = tile_is_empty(&wanted) && choose_unaligned(work, gpu, &best);
    made->passed_over = chosen ? NULL : choose_kernel(work, gpu, &wanted, &best);
    if (made->passed_over) return false;
    if (is_wgmma(best.tile.kernel)) spare_gap_copy(work, gpu, &wanted, &best);
    if (best.tile.kernel == KERNEL_WGMMA && tile_is_empty(&wanted))
        offer_pingpong(work, gpu, &best);
    if (matmul_kernel_for(work, best.tile.kernel) == &f64_mma_kernel && !wanted.values[AT_STAGES] &&
        !best.tail_start && has_wgmma(gpu))
        f64_mma_even_out(work, arch_facts_of(gpu->arch), &best);
    made->tile = best.tile;
    made->cycles = best.cycles;
    for (int side = A; side <= B; side++)
        if (!reads_in_place(base_kernel(best.tile.kernel), work, side))
            plan_pack(work, side, LINE_BYTES, made);
    if (!plan_peeled(work, gpu, &wanted, &best, made)) plan_schedule(work, gpu, &best, made);
    return true;
}

static bool plan_problem(problem *work, const target *gpu, plan *made) {
    if (is_better_transposed(work)) problem_transpose(work);
    if (made->tile.kernel == GENERAL_KERNEL || work->k == 0 || work->groups == 0 ||
        !problem_is_small(work)) {
        plan_matmul_general(work, gpu, made);
        return true;
    }
    return plan_product(work, gpu, made);
}

bool matmul_plan(const call *bound, const target *gpu, plan *made) {
    return plan_with_fusions(bound, gpu, made, plan_problem);
}
