/* Two 8-bit factors on wgmma. Sums of i8 with no scale along k stay in i32, in the plain kernel.
 * All others are promoted to f32, in scaled_wgmma.cu. */
#include "family/matmul/hopper.h"
#include "templates/matmul/quantized_wgmma_params.h"

static const strategy scaled = {"scaled_wgmma",        "matmul/scaled_wgmma.cu",
                                "matmul_scaled_wgmma", quantized_slots,
                                .pdl = true,           .arch_specific = true};

static bool promotes(const problem *work) { return problem_accumulator(work) == KILN_F32; }

static const char *prepare(problem *work, const target *gpu, bool pinned) {
    enum { LONGEST_INTEGER_K = INT32_MAX / (INT8_MIN * INT8_MIN) };
    const quantization *a = problem_quantization(work, A), *b = problem_quantization(work, B);
    const bool integers = a->format == FORMAT_I8 && b->format == FORMAT_I8;
    (void)gpu, (void)pinned;
    if (!integers && !(format_is_fp8(a->format) && format_is_fp8(b->format)))
        return "its kernel does not multiply these types";
    if (!is_symmetric(a) || !is_symmetric(b))
        return "with two quantised factors, its kernel takes no zero points or offsets";
    if (hopper_group_k(work, PROMOTION_K) < (integers ? MMA_K_BYTES : PROMOTION_K))
        return "its kernel needs blocks whose k is a multiple of 128, or of 32 for i8";
    if (integers && !has_inner_scale(a) && !has_inner_scale(b)) {
        if (work->k > LONGEST_INTEGER_K) return "its kernel's sums of i8 could overflow at this k";
        work->accumulator = KILN_I32;
    }
    if (is_better_transposed(work)) problem_transpose(work);
    return NULL;
}

/* The columns of one wgmma, or 0 when neither all nor half of the tile's leave its partial sums
 * room beside the accumulators. */
static int wgmma_columns(int m, int n) {
    enum { WORKING_REGISTERS = 40, PRODUCER_REGISTERS = 32 };
    const int consumers = wgmma_consumers(m);
    const int room = (consumers == 3 ? consumer_registers(3, PRODUCER_REGISTERS)
                                     : consumer_registers(2, PRODUCER_REGISTERS)) -
                     WORKING_REGISTERS - m * n / (consumers * WARPGROUP_THREADS);
    return n / 2 <= room ? n : n / 4 <= room && n % 32 == 0 ? n / 2 : 0;
}

/* How many of a tile's columns are sure to share one of B's inner scales. */
static int scale_columns(const problem *work, int n) {
    const quantization *of = problem_quantization(work, B);
    if (!has_inner_scale(of)) return 0;
    const layout *rows = &work->matrices[of->tensors[SCALE]].rows;
    if (rows->inner.stride != 0 || (work->gated && rows->count > 1)) return 1;
    const int sharing = rows->count == 1 ? n : (int)common_divisor(rows->inner.extent, n);
    return sharing % 8 == 0 ? sharing : 1;
}

static int bytes_a_stage(const problem *work, int m, int n, int k) {
    const int rows = has_inner_scale(problem_quantization(work, A)) ? m : 0;
    const int words = scaled_group_words(rows, n, scale_columns(work, n));
    return stage_bytes(m, n, k, 1, 1) + k / hopper_group_k(work, PROMOTION_K) * words * 4 +
           (words ? SCALE_BARRIER_BYTES : 0);
}

static const char *obstacle(const problem *work, const int32_t *values) {
    const char *broken = wgmma_kernel.limit(values, 1);
    if (broken) return broken;
    if (promotes(work) && !wgmma_columns(values[AT_M], values[AT_N]))
        return "its accumulators and partial sums together pass the registers";
    return wgmma_kernel.obstacle(work, values);
}

static int complete(int32_t *values, const problem *work, const arch_facts *arch) {
    return hopper_complete(values, work,
                           bytes_a_stage(work, values[AT_M], values[AT_N], values[AT_K]), arch);
}

static void add_step(plan *made, const problem *work, const tile_config *config,
                     const target *gpu) {
    if (!promotes(work)) {
        wgmma_kernel.add_step(made, work, config, gpu);
        return;
    }
    const int columns = wgmma_columns(config->m, config->n);
    const int sharing = scale_columns(work, config->n);
    const int rows[] = {config->m, sharing ? config->n / sharing : 0};
    hopper_add_step(made, work, config, gpu,
                    &(hopper_step){&scaled, wgmma_consumers(config->m),
                                   bytes_a_stage(work, config->m, config->n, config->k),
                                   LINE_BYTES});
    STEP_CONSTANTS(made, SCALED_WGMMA_CONSTANTS, .GROUP_K = hopper_group_k(work, PROMOTION_K),
                   .WGMMA_N = columns, .SCALE_COLUMNS = sharing,
                   .SCALE_RUN =
                       hopper_scale_run(work, config->k, wgmma_consumers(config->m), rows));
    step_use_wgmma(made, (wgmma_shape){.n = (uint16_t)columns,
                                       .a_dtype = (uint8_t)work->matrices[A].dtype,
                                       .b_dtype = (uint8_t)work->matrices[B].dtype,
                                       .a_k_major = true,
                                       .b_k_major = true});
}

/* A consumer multiplies, waits and promotes in turn, and that bounds a k-block's time where the
 * other consumers' wgmmas do not. Promoting takes an instruction a sum, and one more to convert it
 * from i32, or for a scale of its column's own. Each further shared scale takes about six. */
static double work_cycles(const problem *work, const fitted_numbers *fitted, int m, int n, int k) {
    (void)fitted;
    const int columns = promotes(work) && m >= WGMMA_M ? wgmma_columns(m, n) : 0;
    if (!columns) return 0;
    const int consumers = wgmma_consumers(m), group_k = hopper_group_k(work, PROMOTION_K);
    const int sharing = scale_columns(work, n);
    const int instructions = 1 + (work->matrices[A].dtype == KILN_I8) + (sharing == 1);
    const double promoting =
        instructions * columns / 2.0 + (sharing > 1 ? 6.0 * (columns - sharing) / sharing : 0);
    const double multiplying = (double)(WGMMA_M * columns * group_k) / (2 * HALF_PRODUCTS_A_CYCLE);
    const double turns = (double)(m * n * k) / (consumers * WGMMA_M * columns * group_k);
    /* The wgmmas take about as long to start as to end, and so does passing a turn. */
    const double waiting = (consumers > 1 ? 3 : 2) * WGMMA_LATENCY;
    return turns * greater(multiplying + waiting + promoting, consumers * promoting);
}

static double load_cycles(const problem *work, const tile_config *config,
                          const fitted_numbers *fitted, int64_t waves) {
    return wgmma_kernel.load_cycles(work, config, fitted, waves);
}

/* A k-block of so many bytes takes the tensor cores and TMA as long as it does in 16 bits. */
static const tile_cost *tiles(const fitted_numbers *fitted, int size) {
    return wgmma_kernel.tiles(fitted, size);
}

const matmul_kernel scaled_wgmma_kernel = {.tiles = tiles,
                                           .complete = complete,
                                           .add_step = add_step,
                                           .load_cycles = load_cycles,
                                           .work_cycles = work_cycles,
                                           .obstacle = obstacle,
                                           .prepare = prepare};
