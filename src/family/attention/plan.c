/* Chooses a kernel by the call's rows and layouts, and its tile by the head sizes. */
#include "family/attention/kernels.h"

enum { LATENT_QUERIES = 8 /* of a sequence, in speculative decoding */ };

/* The limit that a tile breaks at this padded head size and size of an element, or NULL. Zeros
 * break none. */
static const char *broken_limit(int kernel, const int32_t *values, int head_v, int size,
                                bool gathers) {
    const int q = values[AT_Q], kv = values[AT_KV];
    if (kernel == KERNEL_LATENT)
        return (q && q != WGMMA_M) || kv > 64 || (values[AT_STAGES] && values[AT_STAGES] != 2)
                   ? "for latent, q is 64, kv at most 64, and there are 2 stages"
                   : NULL;
    if (kernel == KERNEL_WGMMA) {
        if (q % 64 != 0) return "for wgmma, q is 64, 128 or 192";
        if (values[AT_STAGES] == 1) return "wgmma needs at least 2 stages";
        return wgmma_tile_registers(kv, head_v, 0) > wgmma_data_registers(q, gathers, 1)
                   ? "its scores and accumulators pass the registers"
                   : NULL;
    }
    if (kernel == KERNEL_DECODE) {
        if (q > DECODE_ROWS) return "for decode, q is 16 or 32";
        return q * kv % 1024 != 0 ? "for decode, q times kv is a multiple of 1024" : NULL;
    }
    if (q != 0 && q != 64 && q != 128) return "for mma, q is 64 or 128";
    /* In f32 a weight has two parts, and a slab of values has accumulators of its own. */
    const int strip = size == 2 ? (kv + head_v) / 2 : kv + head_v / 2 + 32;
    return q / 64 * strip > 192 ? "its scores and accumulators pass the registers" : NULL;
}

static const char *broken_at_every_size(int kernel, const int32_t *values) {
    return broken_limit(kernel, values, SLAB_COLUMNS, 2, false);
}

static kiln_status check_tile(const tile *chosen) {
    return check_kernel_limits(chosen, KERNEL_END, broken_at_every_size);
}

static const char *const kernel_names[] = {"general", "mma", "decode", "wgmma", "latent", NULL};

const tile_form attention_tiles = {
    .kernels = kernel_names,
    .parameters =
        {
            [AT_Q] = {"q", 16, 192, 16},
            [AT_KV] = {"kv", 16, 256, 16},
            [AT_STAGES] = {"stages", 1, 8, 1},
            [AT_SPLITS] = {"splits", 1, MOST_SPLITS, 1},
        },
    .check = check_tile,
    .search = {SEARCH_KERNELS(KERNEL_MMA, KERNEL_DECODE, KERNEL_WGMMA, KERNEL_LATENT),
               SEARCH_VALUES(AT_Q, 16, 32, 64, 128, 192),
               SEARCH_VALUES(AT_KV, 32, 64, 80, 96, 128, 160, 176, 192),
               SEARCH_VALUES(AT_STAGES, 1, 2, 3, 4),
               SEARCH_VALUES(AT_SPLITS, 1, 2, 4, 8, 16, 32, 64)},
};

const tile attention_fallback_tiles[] = {
    {.kernel = KERNEL_MMA},
    {KERNEL_WGMMA, {[AT_Q] = 128}},
    {KERNEL_DECODE, {[AT_Q] = 16, [AT_KV] = 64, [AT_STAGES] = 3}},
    {0}};

/* A kernel's tiles, best first, each for padded head sizes that add up to at most `widest`. */
typedef struct tile_shape {
    int q, kv, stages, widest;
} tile_shape;

enum { ANY = 2 * WIDEST_HEAD };

static const tile_shape mma_shapes[] = {{128, 128, 1, 128}, {128, 64, 1, 256}, {128, 48, 1, 320},
                                        {64, 64, 1, ANY},   {64, 32, 1, ANY},  {0}};
static const tile_shape decode_shapes[] = {{32, 128, 3, 128},
                                           {32, 64, 3, ANY},
                                           {32, 64, 1, ANY},
                                           {16, 128, 3, 128},
                                           {16, 64, 3, ANY},
                                           {16, 64, 1, ANY},
                                           {0}};
static const tile_shape brief_decode_shapes[] = {{32, 64, 2, ANY}, {16, 64, 2, ANY}, {0}};
static const tile_shape crowded_decode_shapes[] = {{32, 64, 3, ANY}, {16, 128, 2, ANY}, {0}};
static const tile_shape wgmma_shapes[] = {{192, 128, 3, 128},
                                          {128, 128, 2, ANY},
                                          {128, 96, 2, ANY},
                                          {128, 64, 2, ANY},
                                          {64, 128, 2, ANY},
                                          {64, 64, 2, ANY},
                                          {0}};
static const tile_shape short_shapes[] = {
    {64, 64, 2, ANY}, {64, 80, 2, 192}, {64, 96, 2, 128}, {0}};
static const tile_shape biased_shapes[] = {{64, 64, 2, ANY}, {64, 128, 2, ANY}, {0}};
static const tile_shape latent_shapes[] = {{64, 64, 2, ANY}, {0}};

static const tile_shape f32_mma_shapes[] = {
    {64, 64, 1, 256}, {64, 32, 1, 448}, {64, 16, 1, ANY}, {0}};
static const tile_shape f32_decode_shapes[] = {{32, 64, 2, 256}, {32, 32, 2, ANY}, {32, 32, 1, ANY},
                                               {16, 64, 2, 256}, {16, 64, 1, ANY}, {0}};

static const tile_shape *shapes_of(int kernel, int size) {
    if (kernel == KERNEL_WGMMA) return wgmma_shapes;
    if (kernel == KERNEL_LATENT) return latent_shapes;
    if (kernel == KERNEL_MMA) return size == 2 ? mma_shapes : f32_mma_shapes;
    return size == 2 ? decode_shapes : f32_decode_shapes;
}

static bool has_chunks(const call *bound, int index, bool mapped) {
    const int size = call_element_size(bound, index), chunk = VECTOR_BYTES / size;
    const int64_t columns = attention_extent(bound, index, AXIS_COLUMN);
    bool suits = columns > 0 && columns % chunk == 0 &&
                 attention_stride(bound, index, AXIS_COLUMN) == 1 &&
                 (uintptr_t)bound->tensors[index]->data % TMA_ALIGNMENT == 0;
    for (attention_axis axis = AXIS_BATCH; axis < AXIS_COLUMN; axis++) {
        const int64_t stride = attention_stride(bound, index, axis);
        suits = suits && (attention_extent(bound, index, axis) == 1 ||
                          (mapped ? tma_takes_stride(size * stride) : stride % chunk == 0));
    }
    return suits;
}

/* Coordinates have 32 bits. */
static bool has_map(const call *bound, int index) {
    const int64_t rows = attention_extent(bound, index, AXIS_ROW),
                  batch = attention_extent(bound, index, AXIS_BATCH);
    return min_i64(rows, batch) > 0 && max_i64(rows, batch) <= 1 << 30 &&
           has_chunks(bound, index, true);
}

static bool has_fp8_keys(const layout *cut) { return cut->sizes.k == 1 || cut->sizes.v == 1; }

/* Plain TMA loads cannot follow pages, nor leave out another sequence's keys or those before a
 * window. Boxes can, where a page has whole swizzle patterns; but none can widen fp8. Boxes align
 * the blocks to the pages, which staging could not follow past the last key. */
static void choose_loader(layout *cut, int kernel) {
    enum { SWIZZLE_LINES = 8 };
    const call *bound = cut->call;
    const attention_settings *settings = attention_of(bound->spec);
    const attention_sizes *n = &cut->n;
    const bool clipped =
        settings->causal == CAUSAL_BOTTOM_RIGHT && n->keys - n->queries >= n->window;
    const bool irregular =
        kernel == KERNEL_LATENT || settings->page_table || bound->spec->batch_invariant ||
        (kernel == KERNEL_WGMMA && (settings->kv_starts || has_fp8_keys(cut) || clipped));
    const bool pages_suit =
        !settings->page_table ||
        (attention_extent(bound, K, AXIS_ROW) % SWIZZLE_LINES == 0 && !layout_stageable(cut));
    cut->boxes = irregular && (kernel == KERNEL_WGMMA || kernel == KERNEL_LATENT) && pages_suit &&
                 !has_fp8_keys(cut) && has_map(bound, K) && has_map(bound, V);
    cut->gathers = irregular && !cut->boxes;
}

static const char *type_obstacle(const layout *cut, const target *gpu, int kernel) {
    const int *scales = attention_of(cut->call->spec)->scales;
    const bool hopper = kernel == KERNEL_WGMMA || kernel == KERNEL_LATENT,
               fp8 = scales[Q] || scales[K] || scales[V];
    if (hopper && (cut->sizes.q != 2 || scales[Q]))
        return "its kernel takes queries only in f16 and bf16";
    if (fp8 && cut->sizes.q != 2) return "its kernel widens fp8 only to f16 or bf16";
    if (!has_tensor_cores(gpu, hopper)) return "this GPU does not have its kernel's tensor cores";
    if ((max_i64(cut->n.d, cut->n.dv) > WIDEST_HEAD) != (kernel == KERNEL_LATENT))
        return "latent takes the head sizes past 256, and only those";
    return NULL;
}

static const char *find_obstacle(const layout *cut, const target *gpu, int kernel) {
    enum { LARGEST = 1 << 28 }; /* leaves room for sums of lengths, in 32 bits */
    const call *bound = cut->call;
    const attention_sizes *n = &cut->n;
    const int tensors[] = {Q, K, V, bound->spec->input_count + OUT};
    const char *obstacle = type_obstacle(cut, gpu, kernel);
    if (obstacle) return obstacle;
    if (kernel == KERNEL_DECODE && bound->spec->batch_invariant)
        return "decode adds in another order than the kernels for many rows";
    if (n->keys == 0 || n->keys > LARGEST || n->tokens * n->heads > LARGEST)
        return "there are no keys, or more than 2^28 keys or rows";
    for (size_t i = 0; i < COUNT_OF(tensors); i++) {
        const bool gathered = cut->gathers && (tensors[i] == K || tensors[i] == V);
        if (!has_chunks(bound, tensors[i], kernel == KERNEL_WGMMA && !gathered))
            return "its kernel cannot reach an operand in this layout";
    }
    return NULL;
}

/* Small blocks of wgmma that share an SM hide each other's waits, at the price of reading K and V
 * from the L2 cache more often. That pays where a tile's start and end take most of its time, and
 * where a staged bias does. */
static const tile_shape *small_shapes(const layout *cut, const arch_facts *arch) {
    const attention_limits *most = &arch->fitted->attention;
    const spec *op = cut->call->spec;
    const attention_sizes *n = &cut->n;
    const int columns = cut->head + cut->head_v;
    const bool narrow = columns <= 2 * SLAB_COLUMNS;
    if (op->batch_invariant || columns > WIDEST_HEAD) return NULL;
    const tile biased = {.kernel = KERNEL_WGMMA,
                         .values = {[AT_Q] = 64, [AT_KV] = 128, [AT_STAGES] = 2}};
    if (narrow && cut->staged >> FIRST_EXTRA && !attention_is_scheduled(op) &&
        attention_sm_blocks(cut, &biased, arch->shared_bytes) > 1)
        return biased_shapes;
    const int64_t batch = max_i64(n->batch, 1),
                  keys = attention_of(op)->kv_starts ? n->keys / batch : n->keys;
    const int64_t hidden = attention_of(op)->causal ? min_i64(n->tokens / batch, keys) / 2 : 0;
    /* The large tiles of narrow heads waste about one more block of keys along the diagonal, and
     * otherwise the empty half of a last block. */
    const bool half_empty = !attention_is_scheduled(op) && divide_up(keys, 64) % 2;
    /* Those of wide heads do not repay their keys if they are few, or a quarter empty. */
    const int64_t stack_tiles = divide_up(cut->queries * cut->pack, WGMMA_M);
    const int64_t tiles = cut->batch * n->heads / cut->pack * stack_tiles;
    const bool few =
        !attention_is_scheduled(op) && ((double)tiles <= most->few_small_blocks * arch->sm_count ||
                                        stack_tiles == 1 || stack_tiles == 3);
    const double limit = most->small_block_keys[narrow ? hidden || half_empty : 2 + few];
    return (double)(keys - hidden) <= limit ? short_shapes : NULL;
}

/* With narrow heads, more blocks on an SM are worth more than their stages: where a few keys would
 * leave those empty, and where blocks outnumber the SMs. NULL for any other call. */
static const tile_shape *light_decode_shapes(const layout *cut, const arch_facts *arch) {
    const spec *op = cut->call->spec;
    if (cut->sizes.q != 2 || cut->head + cut->head_v > 2 * SLAB_COLUMNS || op->batch_invariant ||
        attention_is_scheduled(op))
        return NULL;
    if ((double)cut->n.keys <= arch->fitted->attention.brief_keys) return brief_decode_shapes;
    const bool crowded = arch->wgmma && cut->batch * cut->n.heads / cut->pack > arch->sm_count;
    return crowded ? crowded_decode_shapes : NULL;
}

/* A later tile wins by leaving fewer rows or keys empty, or on Hopper fewer SMs. */
static bool is_better(const layout *cut, const arch_facts *arch, const tile *later,
                      const tile *held) {
    const int64_t places = arch->sm_count, step_rows = (int64_t)arch->fitted->step_rows;
    const int64_t stacks = cut->batch * cut->n.heads / cut->pack;
    const int64_t q[] = {later->values[AT_Q], held->values[AT_Q]};
    int64_t tiles[2];
    for (int i = 0; i < 2; i++) tiles[i] = stacks * divide_up(cut->queries * cut->pack, q[i]);
    if (later->kernel == KERNEL_WGMMA && q[0] == q[1] &&
        later->values[AT_KV] > held->values[AT_KV]) {
        const int64_t start = (int64_t)arch->fitted->attention.start_keys[cut->staged != 0];
        const int64_t kv[] = {later->values[AT_KV], held->values[AT_KV]};
        /* Along a diagonal, each tile has another count of keys, and small blocks fit best. */
        const bool diagonal = attention_of(cut->call->spec)->causal && cut->queries > kv[0];
        return !attention_is_scheduled(cut->call->spec) && (!diagonal || cut->staged) &&
               divide_up(cut->n.keys, kv[0]) * (kv[0] + start) <
                   divide_up(cut->n.keys, kv[1]) * (kv[1] + start);
    }
    /* Where the keys are too few to split, only more tiles put more SMs to work. */
    if (later->kernel == KERNEL_WGMMA && tiles[0] <= places &&
        cut->n.keys < 2 * least_split_keys(KERNEL_WGMMA))
        return q[0] < q[1];
    if (later->kernel == KERNEL_WGMMA && !attention_of(cut->call->spec)->causal &&
        2 * tiles[1] > places)
        return divide_up(tiles[0], places) * (q[0] + step_rows) <
               divide_up(tiles[1], places) * (q[1] + step_rows);
    return 4 * tiles[0] * q[0] <= 3 * tiles[1] * q[1];
}

static const char *choose_shape(const layout *cut, const arch_facts *arch, const tile *wanted,
                                tile *chosen) {
    /* A mask or a score takes registers, as wider heads would. So does any GPU but Hopper. */
    const spec *op = cut->call->spec;
    const bool laden = cut->call->tensors[MASK] || attention_of(op)->score != 0 || !arch->wgmma ||
                       (wanted->kernel == KERNEL_MMA && attention_is_scheduled(op));
    /* Decoding's tiles go by the bytes of a key. */
    const int columns = wanted->kernel == KERNEL_DECODE
                            ? (cut->head * cut->sizes.k + cut->head_v * cut->sizes.v) / cut->sizes.q
                            : cut->head + cut->head_v;
    const bool widens = wanted->kernel == KERNEL_MMA && has_fp8_keys(cut);
    const int width = (int)min_i64(columns + (laden + widens) * SLAB_COLUMNS, ANY);
    /* Gathering leaves fewer registers, and the size of a page must not decide that of a block. */
    const bool gathers = cut->gathers || op->batch_invariant;
    const char *reason = "no tile has heads so wide";
    bool found = false;
    const bool may_be_small = wanted->kernel == KERNEL_WGMMA && wanted->values[AT_Q] <= WGMMA_M;
    const tile_shape *shapes = may_be_small ? small_shapes(cut, arch) : NULL;
    if (wanted->kernel == KERNEL_DECODE) shapes = light_decode_shapes(cut, arch);
    if (!shapes) shapes = shapes_of(wanted->kernel, cut->sizes.q);
    for (const tile_shape *shape = shapes; shape->q; shape++) {
        if (width > shape->widest) continue;
        tile each = {
            .values = {[AT_Q] = shape->q, [AT_KV] = shape->kv, [AT_STAGES] = shape->stages}};
        tile_overlay(&each, wanted);
        reason = broken_limit(each.kernel, each.values, cut->head_v, cut->sizes.q, gathers);
        if (!reason && attention_shared_bytes(cut, &each, arch->shared_bytes) > arch->shared_bytes)
            reason = "its stages pass this GPU's shared memory";
        /* Blocks of other sizes would be added up in another order. */
        if (found && op->batch_invariant && each.values[AT_KV] != chosen->values[AT_KV]) continue;
        if (reason || (found && !is_better(cut, arch, &each, chosen))) continue;
        *chosen = each;
        found = true;
    }
    return found ? NULL : reason;
}

static int whole_slabs(int64_t columns, int size) {
    return slab_count((int)columns, size) * LINE_BYTES / size;
}

/* Each size costs kernels, so only the usual ones that leave much of a slab empty have their own.
 * Decoding waits for memory, and would gain nothing. */
static void round_heads(layout *cut, int kernel) {
    static const int sizes[] = {96, 80, 32};
    const int64_t wider = max_i64(cut->n.d, cut->n.dv);
    cut->head = whole_slabs(cut->n.d, cut->sizes.q);
    cut->head_v = whole_slabs(cut->n.dv, cut->sizes.q);
    if (kernel == KERNEL_LATENT) cut->head_v += cut->head_v % (2 * SLAB_COLUMNS);
    if (cut->sizes.q != 2 || kernel == KERNEL_DECODE || cut->head != cut->head_v) return;
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        if (wider <= sizes[i] && sizes[i] < cut->head) cut->head = cut->head_v = sizes[i];
}

/* Of shares.cu, whose padding may double it. */
static bool has_short_line(const layout *cut) {
    const int64_t kv = cut->tile.values[AT_KV];
    const int64_t tiles = cut->n.batch + 2 + cut->n.tokens * cut->pack / cut->rows;
    return tiles < LONGEST_LINE / 2 /
                       divide_up(cut->n.keys + least_split_keys(cut->tile.kernel) + 2 * kv, kv);
}

static const char *choose_tile(layout *cut, const target *gpu, tile wanted, int kernel) {
    const bool invariant = cut->call->spec->batch_invariant;
    tile *chosen = &cut->tile;
    /* TMA's boxes hold whole packs, and the least has 16 rows. Packs of a tile's size let the
     * blocks that read the same keys run together. */
    const int64_t group = layout_group(cut);
    cut->pack = kernel == KERNEL_WGMMA ? common_divisor(group, SUBTILE_ROWS)
                : kernel == KERNEL_LATENT && group % WGMMA_M == 0 ? WGMMA_M
                                                                  : group;
    choose_loader(cut, kernel);
    const char *obstacle = find_obstacle(cut, gpu, kernel);
    if (obstacle) return obstacle;
    wanted.kernel = kernel;
    round_heads(cut, kernel);
    const arch_facts *arch = arch_facts_of(gpu->arch);
    /* Staging copies whole blocks, which with ALIGNS may pass the last key. */
    const bool stages =
        kernel == KERNEL_WGMMA || (kernel == KERNEL_MMA && wanted.values[AT_STAGES] <= 1);
    cut->staged = stages && !layout_aligns(cut) ? layout_stageable(cut) : 0;
    obstacle = choose_shape(cut, arch, &wanted, chosen);
    if (obstacle && cut->staged) {
        cut->staged = 0;
        obstacle = choose_shape(cut, arch, &wanted, chosen);
    }
    if (obstacle) return obstacle;
    /* A bias that the sequences share would leave the L2 cache from one of them to the next. */
    cut->interleaved = 2 * layout_common_bytes(cut) > arch->fitted->reused_bytes;
    cut->rows = chosen->values[AT_Q];
    cut->splits = 1;
    if (!chosen->values[AT_SPLITS])
        chosen->values[AT_SPLITS] = attention_choose_splits(cut, gpu, chosen);
    cut->splits = chosen->values[AT_SPLITS];
    attention_choose_order(cut, gpu, kernel);
    /* Shares take all of a sequence's tiles to cost the same, which a prompt's do not. */
    const bool decodes =
        kernel == KERNEL_LATENT && !invariant && cut->n.tokens <= LATENT_QUERIES * cut->n.batch;
    cut->shares = attention_is_scheduled(cut->call->spec) && (kernel == KERNEL_DECODE || decodes) &&
                  has_short_line(cut);
    const int64_t merged = cut->splits > 1 ? cut->n.tokens * cut->n.heads *
                                                 merge_pieces((int)cut->splits, (int)cut->n.dv)
                                           : 0;
    return !attention_is_scheduled(cut->call->spec) && max_i64(layout_tiles(cut), merged) > 1 << 30
               ? "it makes more than 2^30 tiles, or pieces to merge"
               : NULL;
}

static const char *choose_kernel(layout *cut, const target *gpu, const tile *wanted) {
    if (wanted->kernel) return choose_tile(cut, gpu, *wanted, wanted->kernel);
    if (max_i64(cut->n.d, cut->n.dv) > WIDEST_HEAD)
        return choose_tile(cut, gpu, *wanted, KERNEL_LATENT);
    const tile small = has_any_value(wanted->values)
                           ? (tile){0}
                           : attention_small_tile(cut, arch_facts_of(gpu->arch));
    if (small.kernel && !choose_tile(cut, gpu, small, small.kernel)) return NULL;
    const int64_t group = layout_group(cut), queries = cut->queries;
    const bool packs_poorly = 16 % group != 0 && queries * common_divisor(group, 16) <= DECODE_ROWS;
    const int first = cut->call->spec->batch_invariant ? KERNEL_WGMMA
                      : queries * group <= DECODE_ROWS ? KERNEL_DECODE
                      : packs_poorly                   ? KERNEL_MMA
                                                       : KERNEL_WGMMA;
    const int order[] = {first, KERNEL_WGMMA, KERNEL_MMA, KERNEL_DECODE};
    for (size_t i = 0; i < COUNT_OF(order); i++)
        if (!choose_tile(cut, gpu, *wanted, order[i])) return NULL;
    return choose_tile(cut, gpu, *wanted, KERNEL_MMA);
}

static void choose_general(layout *cut) {
    cut->tile = (tile){.kernel = GENERAL_KERNEL};
    cut->pack = layout_group(cut);
    cut->rows = GENERAL_ROWS;
    cut->splits = 1;
}

/* A ragged call may mix prefill and decoding. Its sequences of few queries then get `decode`, with
 * a tile for the average sequence if that is one of them. */
static bool choose_for_few(const layout *usual, const target *gpu, layout *few) {
    const int kernel = usual->tile.kernel;
    const int64_t group = layout_group(usual),
                  average = divide_up(usual->n.tokens, max_i64(usual->n.batch, 1));
    if (!attention_of(usual->call->spec)->q_starts ||
        (kernel != KERNEL_MMA && kernel != KERNEL_WGMMA) || group > DECODE_ROWS)
        return false;
    *few = *usual;
    few->queries = average * group <= DECODE_ROWS ? average : 1;
    return !choose_tile(few, gpu, (tile){0}, KERNEL_DECODE) && few->shares;
}

static layout start_layout(const call *bound) {
    layout cut = {.call = bound, .n = attention_sizes_of(bound)};
    cut.sizes = (ElementSizes){dtype_size(bound->dtype), call_element_size(bound, K),
                               call_element_size(bound, V)};
    cut.batch = cut.n.batch;
    cut.queries = cut.n.queries;
    if (attention_of(bound->spec)->q_starts) { /* it only decodes, or may be one long prompt */
        cut.batch = cut.n.tokens <= cut.n.batch ? cut.n.tokens : 1;
        cut.queries = cut.n.tokens <= cut.n.batch ? 1 : cut.n.tokens;
    }
    return cut;
}

bool attention_plan(const call *bound, const target *gpu, plan *made) {
    layout cut = start_layout(bound), few;
    const int64_t rows = cut.n.tokens * cut.n.heads;
    if (rows == 0 || (cut.n.dv == 0 && !bound->tensors[bound->spec->input_count + LSE]))
        return true;
    if (made->tile.kernel == GENERAL_KERNEL)
        choose_general(&cut);
    else
        made->passed_over = choose_kernel(&cut, gpu, &made->tile);
    if (made->passed_over) return false;
    made->tile = cut.tile;
    if (attention_is_scheduled(bound->spec)) {
        attention_add_scheduled(made, &cut, choose_for_few(&cut, gpu, &few) ? &few : NULL, gpu);
        return true;
    }
    if (cut.splits > 1) attention_add_partials(made, &cut, rows * layout_partials(&cut));
    attention_add_kernel(made, &cut, gpu, layout_tiles(&cut));
    const int shared_splits = bound->spec->batch_invariant ? 1 : (int)cut.splits;
    if (cut.splits > 1)
        attention_add_merge(made, &cut, rows * merge_pieces(shared_splits, (int)cut.n.dv));
    return true;
}
