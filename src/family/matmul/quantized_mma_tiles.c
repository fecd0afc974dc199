/* Chooses that kernel's tile, warps and splits. Decoding differs too much from format to format for
 * a table of measured tiles, so the model counts the main loop's instructions. */
#include "family/matmul/quantized_mma.h"

#include <math.h>

enum {
    SCHEDULERS = 4, /* of an SM; each issues one instruction a cycle */
    MOST_REGISTERS = 255,
    MOST_WARPS = 16,
    LOADER_WARPS = 4,
    MOST_STAGES = 8,
    LONG_SLICE_K = 128,
    STEP_K = 32, /* the k that instructions are counted over */
};

/* Estimates that no measurement has fitted. */
enum {
    CACHED_BYTES_A_CYCLE = 24, /* from the L2 cache to one SM, while every SM reads */
    MMA_CYCLES = 7,            /* that one mma.sync keeps its tensor core busy */
    CLUSTER_SUM_CYCLES = 900,  /* for a cluster's sums to meet */
};

#define LONE_WARP_CYCLES 1.75 /* an instruction, for a warp that has a scheduler to itself */

/* Read off the machine code. */
enum { LOOP_INSTRUCTIONS = 70, COPY_INSTRUCTIONS = 6, LOOP_REGISTERS = 48 };

/* One tile that is being tried. A launch of a new shape pays for the search, so what all tiles, or
 * all of one tile's layouts, share is worked out once. */
typedef struct model {
    const problem *work;
    const arch_facts *arch;
    int bits[2];
    bool has_offsets, suits_tma;
    int group_k; /* within the longer slice */
    /* The instructions of one step: to read and decode a tile of each factor, and for each pair of
     * tiles to multiply them and to scale a group's sums. */
    int reading[2], products, scaling;

    tile_config config;
    int64_t blocks;
    int code_bytes, table_words; /* of one k-block */
} model;

/* For 8 codes, as device/decode.cu has them. */
static int decode_instructions(const problem *work, int side, const arch_facts *arch) {
    enum { FIRST_FP8_ARCH = 89 };
    static const int to_f16[FORMAT_END] = {[FORMAT_E4M3] = 24,
                                           [FORMAT_E5M2] = 4,
                                           [FORMAT_I8] = 10,
                                           [FORMAT_U4] = 9,
                                           [FORMAT_E2M1] = 15};
    static const int to_bf16[FORMAT_END] = {[FORMAT_E4M3] = 24,
                                            [FORMAT_E5M2] = 28,
                                            [FORMAT_I8] = 16,
                                            [FORMAT_U4] = 9,
                                            [FORMAT_E2M1] = 15};
    const code_format format = problem_quantization(work, side)->format;
    if (multiplies_integers(work)) return 0;
    if (work->matrices[A].dtype == KILN_BF16) return to_bf16[format];
    return to_f16[format == FORMAT_E4M3 && arch->arch >= FIRST_FP8_ARCH ? FORMAT_E5M2 : format];
}

static model model_of(const problem *work, const arch_facts *arch) {
    return (model){
        .work = work,
        .arch = arch,
        .bits = {factor_bits(work, A), factor_bits(work, B)},
        .has_offsets = has_offsets(problem_quantization(work, A)) ||
                       has_offsets(problem_quantization(work, B)),
        .group_k = group_k(work, LONG_SLICE_K),
        .reading = {decode_instructions(work, A, arch) + (factor_bits(work, B) == 4 ? 5 : 2),
                    2 * decode_instructions(work, B, arch) + 1},
        .products = multiplies_integers(work) ? 1 : 2,
        .scaling = has_inner_scale(problem_quantization(work, A)) ? 8 : 4,
    };
}

/* ---- Shared memory, as matmul/quantized_stages.cu lays it out ---- */

static int table_lines(const model *of, int side) {
    const int k = of->config.k;
    return k / shared_span((int)problem_quantization(of->work, side)->block_k, k);
}

static void set_config(model *of, tile_config config) {
    of->config = config;
    of->blocks = likely_tile_rows(of->work, of->work->m, config.m) *
                 divide_up(of->work->n, config.n) * of->work->batches * config.splits *
                 config.cluster_k;
    of->code_bytes = (config.m * of->bits[A] + config.n * of->bits[B]) / 8 * config.k;
    of->table_words = 0;
    for (int side = A; side <= B; side++) {
        const quantization *own = problem_quantization(of->work, side);
        const int tables = has_inner_scale(own) + has_offsets(own) +
                           (own->format == FORMAT_U4 && own->tensors[ZERO]);
        of->table_words += tables * table_lines(of, side) *
                           ((side == A ? config.m : config.n) + SCALE_LINE_PADDING);
    }
}

static int stage_with_scales(const model *of, int threads) {
    int words = 0;
    for (int side = A; side <= B; side++) {
        const int *tensors = problem_quantization(of->work, side)->tensors;
        const int rows = side == A ? of->config.m : of->config.n, lines = table_lines(of, side);
        const int run = has_scales_in_runs(of->work, side, of->config.k)
                            ? lines / scale_sharers(threads, rows, lines)
                            : 1;
        for (int companion = 0; companion < COMPANION_END; companion++) {
            const matrix *which = &of->work->matrices[tensors[companion]];
            if (which->is_inner) words += rows * lines / run * covering_words(run, which->size);
        }
    }
    return quantized_stage_bytes(of->code_bytes, words, of->config.tma_codes);
}

static int sums_bytes(const model *of, int warps_k) {
    return warps_k * of->config.m * (of->config.n + FEW_ROWS_PADDING) * (int)sizeof(float);
}

static int end_bytes(const model *of) {
    return inbox_bytes(of->config.m, of->config.n, of->config.cluster_k) +
           of->config.tma_codes * CODE_BARRIER_BYTES;
}

/* For all but the inbox and the mbarriers. */
static int shared_room(const model *of, int places) {
    return (of->arch->shared_bytes + RESERVED_SHARED_BYTES) / places - RESERVED_SHARED_BYTES -
           end_bytes(of);
}

/* ---- Warps ---- */

/* The warps that share one scheduler, in an SM whose places are all taken. */
static int sharing_warps(const warp_layout *warp) {
    return (warp->warps * warp->places + SCHEDULERS - 1) / SCHEDULERS;
}

static int loading_threads(const warp_layout *warp) {
    return (warp->loaders ? warp->loaders : warp->warps) * WARP_THREADS;
}

static bool fits_registers(const model *of, const warp_layout *warp, int group) {
    const int a_tiles = warp->m / 8, b_tiles = warp->n / 16;
    const int held = a_tiles * (int)max_i64(group, STEP_K) * of->products / 16 + 4 * b_tiles;
    /* With the offsets' products in the loop too, the compiler keeps many groups' sums at once. */
    const int groups = group && of->has_offsets ? of->config.k / warp->warps_k / group : 0;
    const int sums = 4 * a_tiles * (b_tiles * (groups > 1 ? 2 + groups / 2 : 1) + (group ? 2 : 0));
    const int loading =
        (of->table_words + 2 * of->code_bytes / VECTOR_BYTES) / (warp->warps * WARP_THREADS);
    const int registers = held + sums + (warp->loaders ? 0 : loading) + LOOP_REGISTERS;
    const int sharing = sharing_warps(warp) + warp->loaders / SCHEDULERS;
    return registers <= MOST_REGISTERS &&
           registers * sharing * SCHEDULERS * WARP_THREADS <= SM_REGISTERS;
}

static double multiply_cycles(const model *of, const warp_layout *warp, int group) {
    const int a_tiles = warp->m / 8, b_tiles = warp->n / 16,
              products = a_tiles * b_tiles * of->products;
    const double a_step =
        products + a_tiles * of->reading[A] + b_tiles * of->reading[B] +
        (group ? (double)b_tiles * (a_tiles * of->scaling + 1) * STEP_K / group : 0);
    const double steps = (double)of->config.k / (warp->warps_k * STEP_K);
    const double copies = /* only a power of two of the warps is sure to take part */
        (double)of->code_bytes / (VECTOR_BYTES * WARP_THREADS * floor_power_of_two(warp->warps));
    const double issue = steps * a_step + LOOP_INSTRUCTIONS + copies * COPY_INSTRUCTIONS;
    const double tensor = steps * products * MMA_CYCLES, sharing = sharing_warps(warp);
    return greater(greater(sharing, LONE_WARP_CYCLES) * issue, sharing * tensor) /
           warp->blocks_an_sm;
}

static void offer_warps(const model *of, warp_layout warp, warp_layout *best) {
    const tile_config *config = &of->config;
    const int across = config->m / warp.m * (config->n / warp.n),
              room = shared_room(of, warp.places);
    for (warp.slice_k = LONG_SLICE_K; warp.slice_k >= LONG_SLICE_K / 2; warp.slice_k /= 2) {
        const int group = (int)min_i64(of->group_k, warp.slice_k);
        for (warp.warps_k = 1; warp.warps_k * warp.slice_k <= config->k; warp.warps_k *= 2) {
            warp.warps = across * warp.warps_k;
            if (warp.warps * warp.places > MOST_WARPS || sums_bytes(of, warp.warps_k) > room) break;
            if (warp.warps < SCHEDULERS && warp.warps_k * warp.slice_k < config->k) continue;
            /* The loaders need two warps, and a thread for each row. */
            if (loading_threads(&warp) < max_i64(2 * WARP_THREADS, max_i64(config->m, config->n)) ||
                !fits_registers(of, &warp, group))
                continue;
            warp.cycles = multiply_cycles(of, &warp, group);
            if (warp.cycles < best->cycles) *best = warp;
        }
    }
}

/* With few rows in several waves, a second block reads on while the first starts or ends. */
static int most_places(const model *of) {
    enum { LEAST_STAGES = 3 };
    const int bytes = quantized_shared_bytes(LEAST_STAGES * of->code_bytes, of->table_words, 0);
    const bool pays = of->blocks > of->arch->sm_count;
    return of->config.m <= FEW_QUANTIZED_ROWS && pays && bytes <= shared_room(of, 2) ? 2 : 1;
}

/* A block of few rows that is alone in its SM has warps that only load. */
static warp_layout with_places(const model *of, int m, int n, int places) {
    return (warp_layout){.m = m,
                         .n = n,
                         .places = places,
                         .loaders =
                             of->config.m <= FEW_QUANTIZED_ROWS && places == 1 ? LOADER_WARPS : 0,
                         .blocks_an_sm = of->blocks > of->arch->sm_count ? places : 1};
}

static warp_layout fastest_warps(const model *of) {
    const tile_config *config = &of->config;
    warp_layout best = {.cycles = INFINITY};
    for (int places = most_places(of); places > 0 && !best.warps; places--)
        for (int m = (int)min_i64(config->m, 64); m >= min_i64(config->m, 32); m /= 2)
            for (int n = config->n; n > 0; n -= 16)
                if (config->n % n == 0) offer_warps(of, with_places(of, m, n, places), &best);
    return best;
}

warp_layout choose_warp_layout(const problem *work, const tile_config *config,
                               const arch_facts *arch) {
    model of = model_of(work, arch);
    set_config(&of, *config);
    return fastest_warps(&of);
}

/* ---- Tiles ---- */

/* An SM multiplies while its k-blocks come from memory, and from the L2 cache. The three overlap
 * only in part when they take about as long. Only another block hides the last products and the
 * epilogue. */
static double count_cycles(const model *of, const warp_layout *warp) {
    const problem *work = of->work;
    const tile_config *config = &of->config;
    const fitted_numbers *fitted = of->arch->fitted;
    const int64_t waves = divide_up(of->blocks, of->arch->sm_count);
    const double k_blocks =
        (double)waves * (double)divide_up(work->k, config->k * config->splits * config->cluster_k);
    const double loaded = (double)(min_i64(problem_height(work), config->m) * of->bits[A] +
                                   (int64_t)config->n * of->bits[B]) /
                          8 * config->k;
    const double columns = (double)(work->batches * problem_used_groups(work)) * (double)work->n;
    const double busy = k_blocks * warp->cycles, loading = k_blocks * loaded / CACHED_BYTES_A_CYCLE;
    const double reading = columns * (double)work->k * of->bits[B] / 8 / fitted->read_bytes_a_cycle;
    const double ends = (double)divide_up(waves, warp->blocks_an_sm) * warp->blocks_an_sm /
                        warp->places *
                        (warp->cycles * warp->blocks_an_sm + fitted->mma_tiles[0].tile_cycles);
    const double partials =
        accumulator_size(work) * (double)config->splits * (double)work->m * columns;
    return cbrt(busy * busy * busy + loading * loading * loading + reading * reading * reading) +
           ends + (config->cluster_k > 1 ? CLUSTER_SUM_CYCLES : 0) +
           (config->splits > 1 ? fitted->finish_cycles + partials / fitted->partial_bytes_a_cycle
                               : 0);
}

/* No layout beats one warp's instructions for the whole tile, spread evenly over the schedulers. */
static double least_cycles(const model *of) {
    const warp_layout whole = {.m = of->config.m,
                               .n = of->config.n,
                               .warps_k = 1,
                               .warps = 1,
                               .blocks_an_sm = 1,
                               .places = 1};
    warp_layout ideal = with_places(of, whole.m, whole.n, most_places(of));
    ideal.cycles = multiply_cycles(of, &whole, of->group_k) / (LONE_WARP_CYCLES * SCHEDULERS);
    return count_cycles(of, &ideal);
}

static const char *offer_config(model *of, const tile *wanted, tile_config config, schedule *best) {
    const int64_t k_blocks = divide_up(of->work->k, config.k);
    config.splits = divide_up(k_blocks, divide_up(k_blocks, config.splits));
    set_config(of, config);
    if (of->blocks > MAX_BLOCKS / 2) return TOO_MANY_BLOCKS;
    if (least_cycles(of) >= best->cycles) return NULL;
    const warp_layout warp = fastest_warps(of);
    if (!warp.warps) return "its sums pass the registers or this GPU's shared memory";

    const int stage = stage_with_scales(of, loading_threads(&warp));
    const int fit =
        (shared_room(of, warp.places) - quantized_shared_bytes(0, of->table_words, 0)) / stage;
    const int most = problem_height(of->work) <= config.m ? MOST_STAGES : MOST_STAGES / 2;
    config.stages =
        wanted->values[AT_STAGES] ? wanted->values[AT_STAGES] : (int)max_i64(min_i64(fit, most), 2);
    config.shared_bytes =
        end_bytes(of) + quantized_shared_bytes(config.stages * stage, of->table_words,
                                               sums_bytes(of, warp.warps_k));
    if (config.shared_bytes > of->arch->shared_bytes)
        return "its stages pass this GPU's shared memory";

    /* With two stages, a copy starts only when the one before has landed. */
    const double cycles = count_cycles(of, &warp) * (config.stages > 2 ? 1 : 2);
    if (cycles >= best->cycles) return NULL;
    const tile chosen = {wanted->kernel,
                         {[AT_M] = config.m,
                          [AT_N] = config.n,
                          [AT_K] = config.k,
                          [AT_STAGES] = config.stages,
                          [AT_CLUSTER] = config.cluster_k,
                          [AT_SPLIT_K] = (int32_t)config.splits}};
    *best = (schedule){.tile = chosen, .config = config, .cycles = cycles};
    return NULL;
}

/* Alone; and with k shared so that the blocks just fill the GPU, by split-K or by a cluster. */
static const char *offer_tile(model *of, const target *gpu, const tile *wanted, tile_config config,
                              schedule *best) {
    const int splits = wanted->values[AT_SPLIT_K], cluster = wanted->values[AT_CLUSTER];
    config.splits = splits ? splits : 1;
    config.cluster_k = cluster ? cluster : 1;
    config.tma_codes = of->suits_tma && config.n >= of->arch->fitted->matmul.tma_weight_rows &&
                       config.k * of->bits[B] >= 8 * LINE_BYTES;
    const char *obstacle = offer_config(of, wanted, config, best);
    const int64_t filling = of->arch->sm_count / of->blocks;
    if (obstacle || filling < 2) return obstacle;

    const bool in_fours = filling >= 4 && cluster_limit(gpu) >= 4 &&
                          4 * (double)of->blocks <= of->arch->fitted->blocks_in_fours;
    tile_config split = config, clustered = config;
    split.splits = min_i64(filling, MOST_SPLITS);
    clustered.cluster_k = in_fours ? 4 : 2;
    if (!splits && !of->work->routing) offer_config(of, wanted, split, best);
    if (!cluster && wanted->kernel == KERNEL_FEW_ROWS && cluster_limit(gpu) > 1)
        offer_config(of, wanted, clustered, best);
    return NULL;
}

/* The values that the planner tries for one parameter, ended by 0. */
typedef struct edge_list {
    int at[9];
} edge_list;

const char *choose_quantized_tile(const problem *work, const target *gpu, const tile *wanted,
                                  schedule *best) {
    const char *obstacle = matmul_kernel_for(work, wanted->kernel)->limit(wanted->values, 1);
    if (obstacle) return obstacle;
    if (work->routing && wanted->values[AT_SPLIT_K] > 1) return NOT_SPLIT;
    model of = model_of(work, arch_facts_of(gpu->arch));
    edge_list edges[] = {
        [AT_M] = {{128, 64, 32}}, [AT_N] = {{256, 128, 64}}, [AT_K] = {{256, 128, 64}}};
    if (wanted->kernel == KERNEL_FEW_ROWS) { /* a k-block has at least a cache line of each row */
        const matrix *b = &work->matrices[B];
        of.suits_tma = has_wgmma(gpu) && !work->rotates && !matrix_is_nested(b) &&
                       matrix_runs_along_rows(b) && wgmma_reads(b);
        edges[AT_M] = (edge_list){{problem_height(work) <= 8 ? 8 : 16}};
        edges[AT_N] = (edge_list){{128, 112, 96, 80, 64, 48, 32, 16}};
        edges[AT_K] = (edge_list){{1024, 512, 256, of.bits[B] == 8 ? 128 : 0}};
    }
    for (int parameter = AT_M; parameter <= AT_K; parameter++)
        if (wanted->values[parameter]) edges[parameter] = (edge_list){{wanted->values[parameter]}};

    *best = (schedule){.cycles = INFINITY};
    for (const int *m = edges[AT_M].at; *m; m++) {
        for (const int *n = edges[AT_N].at; *n; n++) {
            for (const int *k = edges[AT_K].at; *k; k++) {
                const char *reason = offer_tile(&of, gpu, wanted, plain_config(*m, *n, *k), best);
                if (reason) obstacle = reason;
            }
        }
    }
    return best->cycles < INFINITY ? NULL : obstacle;
}
