/* A small call takes about as long as one of its blocks. `decode` cuts it into more blocks than the
 * kernels for many rows do, and each block's warps share the keys. `mma` starts sooner than
 * `wgmma`. The architecture's attention_limits say where those gains end. */
#include "family/attention/kernels.h"

static tile decode_tile(int q, int kv, int stages) {
    return (tile){KERNEL_DECODE, {[AT_Q] = q, [AT_KV] = kv, [AT_STAGES] = stages}};
}

/* With one stage, a mask or a bias comes through shared memory. With two, it does not. */
static tile mma_tile(int kv, int stages) {
    return (tile){KERNEL_MMA, {[AT_Q] = 64, [AT_KV] = kv, [AT_STAGES] = stages}};
}

/* Whether it has a bias and no mask to stage. A mask is far slower unstaged. */
static bool stages_only_bias(const layout *cut) {
    const uint32_t staged = layout_stageable(cut);
    return staged && !(staged & operand_bit(MASK));
}

/* One strip of rows, with an SM to itself. A few long steps take less time than a merge. With
 * `kv_lengths`, the count of keys is unknown, so a third stage is worth more than a close fit. */
static tile strip_tile(const layout *cut, const attention_limits *most, double tiles_an_sm,
                       int64_t head) {
    const int64_t keys = cut->n.keys;
    if (cut->sizes.q != 2 || tiles_an_sm > 1 || keys <= 64 ||
        (double)keys > most->strip_keys[head > SLAB_COLUMNS])
        return (tile){0};
    const bool fits_192 = divide_up(keys, 192) * 192 <= divide_up(keys, 128) * 128;
    tile chosen = cut->call->tensors[LENGTHS] ? decode_tile(STRIP_ROWS, 128, 3)
                                              : decode_tile(STRIP_ROWS, fits_192 ? 192 : 128, 2);
    chosen.values[AT_SPLITS] = 1;
    return chosen;
}

/* Products take most of the time in f32, so more blocks on an SM are worth more than stages. */
static tile f32_tile(const layout *cut, const attention_limits *most, double tiles_an_sm,
                     int64_t head) {
    const double keys = (double)cut->n.keys;
    const bool tiny = 2 * head <= SLAB_COLUMNS;
    if (keys > most->small_call_keys[1]) return (tile){0};
    if (tiles_an_sm <= most->f32_strip_tiles[head > SLAB_COLUMNS])
        return decode_tile(STRIP_ROWS, 64, 1);
    if (cut->queries * layout_group(cut) <= DECODE_ROWS ||
        layout_stageable(cut) & operand_bit(MASK))
        return (tile){0};
    if (tiles_an_sm <= most->f32_decode_tiles[tiny && keys <= 64])
        return decode_tile(DECODE_ROWS, 64, 1);
    return tiny && keys <= most->short_bias_keys[0] && stages_only_bias(cut) ? mma_tile(32, 2)
                                                                             : (tile){0};
}

static tile half_tile(const layout *cut, const attention_limits *most, double tiles_an_sm,
                      int64_t head) {
    const double keys = (double)cut->n.keys;
    const bool narrow = head <= SLAB_COLUMNS, tiny = 2 * head <= SLAB_COLUMNS;
    const bool one_step = keys <= 64, half_empty = divide_up(cut->n.keys, 32) % 2;
    if (keys <= most->small_call_keys[0] &&
        tiles_an_sm <= most->strip_tiles[!narrow             ? 0
                                         : one_step && !tiny ? 2
                                                             : 1])
        return decode_tile(STRIP_ROWS, one_step ? 64 : 128, 2);
    if (!narrow || cut->queries * layout_group(cut) <= DECODE_ROWS) return (tile){0};
    /* In a small grid, a bias of under one step arrives sooner unstaged. With small heads, a short
     * bias takes longer than the products. Small blocks load less of a half-empty step, and hide
     * the wait for a bias that no other sequence shares, until wgmma's persistent blocks hide it
     * better. */
    const bool biased = stages_only_bias(cut), waits_for_bias = tiny && biased;
    if (biased && keys < 64 && !half_empty && tiles_an_sm <= most->short_bias_tiles[0])
        return mma_tile(64, 2);
    if (waits_for_bias && keys <= most->short_bias_keys[1] &&
        (half_empty || (tiles_an_sm <= most->short_bias_tiles[1] &&
                        (keys < 64 || layout_common_bytes(cut) == 0))))
        return mma_tile(32, 2);
    if ((waits_for_bias ? keys > most->short_bias_keys[0]
                        : keys * (double)head > most->mma_key_elements) ||
        tiles_an_sm * (double)head > most->mma_query_columns)
        return (tile){0};
    return layout_stageable(cut) ? mma_tile(64, 1) : mma_tile(half_empty ? 32 : 64, 2);
}

tile attention_small_tile(const layout *cut, const arch_facts *arch) {
    const spec *op = cut->call->spec;
    const attention_sizes *n = &cut->n;
    const attention_limits *most = &arch->fitted->attention;
    const int64_t rows = cut->queries * layout_group(cut), head = max_i64(n->d, n->dv);
    if (!arch->wgmma || op->batch_invariant || attention_is_scheduled(op) ||
        head > 2L * SLAB_COLUMNS || min_i64(cut->sizes.k, cut->sizes.v) == 1)
        return (tile){0};
    const double tiles_an_sm =
        (double)(cut->batch * n->kv_heads * divide_up(rows, STRIP_ROWS)) / arch->sm_count;
    if (rows <= STRIP_ROWS) return strip_tile(cut, most, tiles_an_sm, head);
    return cut->sizes.q == 2 ? half_tile(cut, most, tiles_an_sm, head)
                             : f32_tile(cut, most, tiles_an_sm, head);
}
