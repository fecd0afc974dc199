/* One 16-bit factor, which becomes A, and one quantised factor on wgmma: mixed_wgmma.cu. */
#include "family/matmul/hopper.h"
#include "templates/matmul/quantized_wgmma_params.h"

enum { STEP_K = MMA_K_BYTES / 2 }; /* of one wgmma */

static const strategy mixed = {"mixed_wgmma",        "matmul/mixed_wgmma.cu",
                               "matmul_mixed_wgmma", quantized_slots,
                               .pdl = true,          .arch_specific = true};

/* How the kernel applies B's inner tensors: see MIXED_WGMMA_CONSTANTS. */
typedef struct scaling {
    int group_k;
    bool prescaled, has_zeros, has_offsets;
} scaling;

static scaling scaling_of(const problem *work, int tile_k) {
    const quantization *of = problem_quantization(work, B);
    const kiln_dtype scale = work->matrices[of->tensors[SCALE]].dtype;
    const bool exact_product =
        scale == KILN_F8_E4M3 || (scale == KILN_U8 && work->matrices[A].dtype == KILN_BF16);
    scaling own = {
        .prescaled =
            of->format == FORMAT_E2M1 && exact_product && is_symmetric(of) && has_inner_scale(of),
        .has_zeros = of->tensors[ZERO] && (of->format == FORMAT_U4 || of->format == FORMAT_I8),
        .has_offsets = leaves_offsets(of, whole_zero((int)of->format, (float)of->zero)),
    };
    if (has_inner_scale(of) || own.has_offsets) own.group_k = hopper_group_k(work, tile_k);
    return own;
}

static bool promotes(const scaling *how) { return how->group_k && !how->prescaled; }

static const char *prepare(problem *work, const target *gpu, bool pinned) {
    (void)gpu, (void)pinned;
    if (problem_quantization(work, A)->format) {
        if (!problem_can_transpose(work)) return NOT_TRANSPOSABLE;
        problem_transpose(work);
    }
    if (work->matrices[A].dtype != KILN_F16 && work->matrices[A].dtype != KILN_BF16)
        return "its kernel does not multiply these types";
    return hopper_group_k(work, STEP_K) < STEP_K
               ? "its kernel needs blocks whose k is a multiple of 16"
               : NULL;
}

static int code_row_bytes(const problem *work, int k) { return k * factor_bits(work, B) / 8; }

static const char *obstacle(const problem *work, const int32_t *values) {
    const scaling how = scaling_of(work, values[AT_K]);
    const int n = values[AT_N], sums = (1 + promotes(&how)) * values[AT_M] / 2;
    if (n % WGMMA_M != 0 || n > 3 * WGMMA_M)
        return "with one quantised factor, n is 64, 128 or 192";
    if (code_row_bytes(work, values[AT_K]) > LINE_BYTES) return "with one 8-bit factor, k is 128";
    /* Beside them are two sets of fragments, and the codes on their way there. */
    return sums > (n == 3 * WGMMA_M ? 64 : 160)
               ? "its accumulators and partial sums together pass the registers"
               : NULL;
}

static int complete(int32_t *values, const problem *work, const arch_facts *arch) {
    const int n = values[AT_N], k = values[AT_K];
    const scaling how = scaling_of(work, k);
    const int stage = values[AT_M] * k * work->matrices[A].size + n * code_row_bytes(work, k) +
                      mixed_scale_bytes(n, how.group_k ? k / how.group_k : 0,
                                        1 + how.has_zeros + how.has_offsets) +
                      PIPELINE_STAGE_BYTES + (how.group_k ? SCALE_BARRIER_BYTES : 0);
    if (!values[AT_STAGES])
        values[AT_STAGES] = (int32_t)max_i64(min_i64(arch->shared_bytes / stage, MAX_STAGES), 2);
    return values[AT_STAGES] * stage;
}

static void add_step(plan *made, const problem *work, const tile_config *config,
                     const target *gpu) {
    const scaling how = scaling_of(work, config->k);
    const uint8_t half = (uint8_t)work->matrices[A].dtype;
    hopper_add_step(
        made, work, config, gpu,
        &(hopper_step){&mixed, config->n / WGMMA_M, 0, code_row_bytes(work, config->k)});
    STEP_CONSTANTS(made, MIXED_WGMMA_CONSTANTS, .GROUP_K = how.group_k, .PRESCALED = how.prescaled,
                   .HAS_ZEROS = how.has_zeros, .HAS_OFFSETS = how.has_offsets,
                   .SCALE_RUN = hopper_scale_run(work, config->k, config->n / WGMMA_M,
                                                 (const int[]){0, config->n}));
    step_use_wgmma(made, (wgmma_shape){.n = (uint16_t)config->m,
                                       .a_dtype = half,
                                       .b_dtype = half,
                                       .a_k_major = true,
                                       .b_k_major = true,
                                       .a_in_registers = true});
}

/* A k-block takes as long as the slowest of the tensor cores, a warp scheduler, which issues
 * for one warp of each consumer, and a single consumer, which waits for each group's wgmmas. */
static double work_cycles(const problem *work, const fitted_numbers *fitted, int m, int n, int k) {
    /* Cycles to load and decode a fragment's four registers. */
    static const int decoding[FORMAT_END] = {[FORMAT_E4M3] = 40,
                                             [FORMAT_E5M2] = 40,
                                             [FORMAT_I8] = 40,
                                             [FORMAT_U4] = 32,
                                             [FORMAT_E2M1] = 44};
    const quantization *of = problem_quantization(work, B);
    const scaling how = scaling_of(work, k);
    const int consumers = n / WGMMA_M, steps = k / STEP_K;
    const int products = 1 + (of->tensors[OFFSET] != 0);
    const int promotions = promotes(&how) ? products * k / how.group_k : 0;
    /* A narrower wgmma is no faster, since it reads the same registers. */
    const double multiplying = products * WGMMA_M * greater(m, 32) * k / HALF_PRODUCTS_A_CYCLE;
    const double decode = steps * decoding[of->format], promoting = promotions * m / 2.0;
    const double issuing = decode + promoting;
    const double alone = multiplying + issuing + promotions * WGMMA_LATENCY;
    /* The longer the wgmmas, the more instructions they hide. */
    const double exposed = fitted->exposed_issue_share * lesser(issuing / multiplying, 1);
    const double together = greater(multiplying, issuing) + exposed * lesser(multiplying, issuing);
    /* With this many sums, the compiler has no registers left to decode ahead. */
    const double crowding = promotions && m > 144 ? fitted->crowded_sums_factor : 1;
    return crowding * greater(alone, consumers * together);
}

static double load_cycles(const problem *work, const tile_config *config,
                          const fitted_numbers *fitted, int64_t waves) {
    const int a_lines =
        config->m / config->cluster_n * config->k * work->matrices[A].size / LINE_BYTES;
    const int b_lines = config->n / config->cluster_m;
    (void)waves;
    const double loading = a_lines * hopper_line_cycles(&work->matrices[A], fitted) +
                           b_lines * hopper_line_cycles(&work->matrices[B], fitted);
    /* A consumer holds two stages as it moves on, so it takes a third to hide the loads. */
    return loading +
           (config->stages < 3 ? work_cycles(work, fitted, config->m, config->n, config->k) : 0);
}

/* The tensor cores' time for a k-block. A tile also fills the pipeline, as the smallest plain one
 * does, and stores a sector of 16 outputs in about two cycles. */
#define TILE(m, n, k)                                                                              \
    { m, n, k, (m) * (n) * (k) / HALF_PRODUCTS_A_CYCLE, 700 + (m) * (n) / 8 }

static const tile_cost *tiles(const fitted_numbers *fitted, int size) {
    static const tile_cost derived[] = {
        TILE(256, 128, 128),
        TILE(192, 128, 128),
        TILE(160, 128, 128),
        TILE(144, 128, 128),
        TILE(128, 128, 128),
        TILE(128, 192, 128),
        TILE(112, 128, 128),
        TILE(96, 128, 128),
        TILE(64, 128, 128),
        TILE(64, 192, 128),
        TILE(48, 128, 256),
        TILE(48, 128, 128),
        TILE(32, 128, 256),
        TILE(32, 128, 128),
        TILE(16, 128, 256),
        TILE(16, 128, 128),
        TILE(128, 64, 128),
        TILE(64, 64, 128),
        TILE(32, 64, 256),
        TILE(32, 64, 128),
        TILE(16, 64, 256),
        TILE(16, 64, 128),
        {0},
    };
    (void)fitted, (void)size;
    return derived;
}

const matmul_kernel mixed_wgmma_kernel = {.tiles = tiles,
                                          .complete = complete,
                                          .add_step = add_step,
                                          .load_cycles = load_cycles,
                                          .work_cycles = work_cycles,
                                          .obstacle = obstacle,
                                          .prepare = prepare};
