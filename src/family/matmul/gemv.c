/* The kernel for one row of x, or a few that each have an expert. Its tile follows from the call,
 * so it has no values. */
#include "family/matmul/kernels.h"
#include "templates/matmul/quantized_wgmma_params.h"

static const strategy gemv = {"gemv", "matmul/gemv.cu", "matmul_gemv", quantized_slots,
                              .pdl = true};

enum {
    WARPS = 8,
    MOST_UNITS = 1024,
    MOST_PARTIAL_BYTES = 32 << 10,
    LEAST_STAGES = 8,
    LEAST_ROW_BYTES = 1024
};

static const char *gemv_limit(const int32_t *values, int size) {
    (void)size;
    return has_any_value(values) ? "gemv has no tile values" : NULL;
}

const matmul_kernel gemv_kernel = {.limit = gemv_limit};

static const char *find_obstacle(const problem *work, const target *gpu) {
    const matrix *x = &work->matrices[A], *weight = &work->matrices[B];
    if (!arch_facts_of(gpu->arch)->pdl) return "its kernel needs sm_90 or later";
    if (work->batches != 1 || (work->routing ? !suits_row_by_row(work) : work->m != 1))
        return "its kernel takes only one row, or a few among many experts";
    const quantization *codes = problem_quantization(work, B);
    const int quad_k = 8 * GEMV_QUAD_BYTES / factor_bits(work, B);
    if (x->size != 2 || (!codes->format && weight->dtype != x->dtype) ||
        problem_accumulator(work) != KILN_F32)
        return "its kernel does not multiply these types";
    if (codes->block_k % quad_k != 0) return "its kernel needs blocks of a multiple of 64 bytes";
    if (!matrix_has_vector_rows(x) || !matrix_has_vector_rows(weight) || work->k == 0 ||
        work->k % quad_k != 0)
        return "its kernel cannot read an operand in this layout";
    return problem_is_small(work) ? NULL : TOO_LARGE;
}

static bool has_long_rows(const problem *work) {
    return work->k * factor_bits(work, B) >= 8 * LEAST_ROW_BYTES;
}

/* Decoding e2m1 is the limit, and few_rows is faster at that. */
bool suits_gemv(const problem *work) {
    const bool has_rows = work->routing ? suits_row_by_row(work) && factor_bits(work, B) == 16
                                        : work->m == 1 && work->matrices[B].constant &&
                                              problem_quantization(work, B)->format != FORMAT_E2M1;
    return has_rows && has_long_rows(work);
}

/* The tensors that the main loop reads by B's rows. */
static int64_t count_parts(const problem *work) {
    const quantization *of = problem_quantization(work, B);
    return 1 + has_inner_scale(of) + (of->tensors[ZERO] != 0) + (of->tensors[OFFSET] != 0);
}

/* Gives where the next part of shared memory starts. */
static int32_t take_lines(int64_t *used, int64_t bytes) {
    const int32_t start = (int32_t)*used;
    *used += divide_up(bytes, LINE_BYTES) * LINE_BYTES;
    return start;
}

static bool has_offsets(const quantization *of) {
    return leaves_offsets(of, of->format == FORMAT_U4 ? whole_zero(FORMAT_U4, (float)of->zero) : 0);
}

/* Whether x differs by expert, as the output of a routed product does. */
static bool follows_routed(const problem *work) {
    return layout_mode(&work->matrices[A].rows, 0).stride != 0;
}

/* What a block takes of its SM. */
typedef struct footprint {
    int warps, shared_bytes;
    enum { CLAIMS_NOTHING, CLAIMS_SHARED_MEMORY, CLAIMS_REGISTERS } claim; /* over half of it */
} footprint;

/* A block should share its SM with one of the next grid. But the GPU as readily pairs it with one
 * of its own, and that SM then takes twice as long. In a model, a product after a norm and one that
 * ends in a residual take turns. So the first takes over half of the shared memory, and the second
 * over half of the registers: 12 warps of 88 or more, beside 8 of at most 96. */
static footprint choose_footprint(const problem *work, const target *gpu) {
    enum { MARGIN = 2 << 10 };
    const int half = (arch_facts_of(gpu->arch)->shared_bytes - RESERVED_SHARED_BYTES) / 2;
    const footprint usual = {WARPS, half - MARGIN, CLAIMS_NOTHING};
    if (!work->matrices[B].constant) return usual;
    if (work->normalizes) return (footprint){WARPS, half + MARGIN, CLAIMS_SHARED_MEMORY};
    const spec *op = work->call->spec;
    const bool has_residual =
        matmul_of(op)->first_companion > bias_index(op) + matmul_of(op)->linear;
    return (work->routing ? follows_routed(work) : has_residual)
               ? (footprint){WARPS * 3 / 2, usual.shared_bytes, CLAIMS_REGISTERS}
               : usual;
}

/* False if x leaves no room for the ring. */
static bool add_step(const problem *work, const target *gpu, bool ordered, plan *made) {
    const quantization *codes = problem_quantization(work, B);
    const int band = codes->format ? 4 : 2;
    const int tile_k = 8 * GEMV_UNIT_BYTES / (band * factor_bits(work, B));
    const int partial_bytes =
        ordered ? WARP_THREADS * VECTOR_BYTES * (1 + has_offsets(codes)) : 4 * band;
    const int64_t k_blocks = divide_up(work->k, tile_k), bands = divide_up(work->n, band);
    const int64_t most_units = min_i64(MOST_UNITS, MOST_PARTIAL_BYTES / partial_bytes);
    const int64_t most_bands =
        max_i64(min_i64(most_units / k_blocks, 2 * WARPS * WARP_THREADS / band), 1);
    const int64_t wave = max_i64(gpu->sm_count / work->m, 1),
                  waves = divide_up(bands, most_bands * wave);
    const int64_t block_bands = divide_up(bands, waves * wave), units = block_bands * k_blocks;
    const footprint block = choose_footprint(work, gpu);
    /* More blocks would end no sooner, and the SMs that are left serve the small kernels nearby.
     * But blocks that can pair up would do so there. */
    const int64_t blocks = block.claim == CLAIMS_NOTHING ? min_i64(waves * wave, bands)
                                                         : divide_up(bands, block_bands);

    GemvParams params = {.k_blocks = make_divisor(k_blocks, false),
                         .block_bands = (int32_t)(bands / blocks),
                         .larger_blocks = (int32_t)(bands % blocks)};
    int64_t used = k_blocks * tile_k * 2;
    params.partials_at =
        take_lines(&used, max_i64(units * partial_bytes, work->normalizes ? 2 * work->k : 0));
    params.squares_at = take_lines(&used, 4L * block.warps);
    params.barriers_at = take_lines(&used, 8 * units);
    params.bands_at = take_lines(&used, 8 * count_parts(work) * band * block_bands);
    params.ring_at = take_lines(&used, 0);
    params.stages = (int32_t)((block.shared_bytes - used) / GEMV_UNIT_BYTES);
    if (params.stages < LEAST_STAGES) return false;

    const bool early = work->matrices[B].constant && !work->routing;
    /* After a routed product, the ids are older than x. Any other guess would mostly fetch the
     * wrong experts. */
    const bool knows_rows = !work->routing || follows_routed(work);
    params.prefetched = !early && knows_rows ? params.stages : 0;

    made->tile = (tile){.kernel = KERNEL_GEMV};
    tile_config config = plain_config(1, band, tile_k);
    config.row_by_row = work->routing != NOT_ROUTED;
    config.shared_bytes = block.shared_bytes;
    plan_add_step(made, &gemv, work->call, blocks * work->m, block.warps * WARP_THREADS);
    step_add_problem(made, work, &config, 1);
    STEP_COPY_PARAMS(made, GemvParams, &params);
    step_add_matrices(made, work, &config);
    STEP_CONSTANTS(made, GEMV_CONSTANTS, .EARLY = early, .ORDERED = ordered,
                   .HAS_OFFSETS = has_offsets(codes),
                   .CLAIMS_REGISTERS = block.claim == CLAIMS_REGISTERS);
    return true;
}

bool plan_gemv(problem *work, const target *gpu, plan *made) {
    const char *obstacle = problem_is_invariant(work) ? NOT_INVARIANT : find_obstacle(work, gpu);
    if (obstacle) return plan_pass_over(made, obstacle);
    return add_step(work, gpu, false, made) ||
           plan_pass_over(made, "its kernel has no room for so long an x");
}

bool plan_ordered_gemv(const problem *work, const target *gpu, plan *made) {
    const quantization *codes = problem_quantization(work, B);
    const bool leaves_sms_idle = 2 * divide_up(work->n, WGMMA_M) <= usual_sm_count(gpu);
    return leaves_sms_idle && codes->format == FORMAT_U4 && codes->block_k > 0 && !work->routing &&
           !work->swapped && has_long_rows(work) && !find_obstacle(work, gpu) &&
           add_step(work, gpu, true, made);
}
