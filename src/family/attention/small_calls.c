/* A small call takes about as long as one of its blocks. `decode` cuts it into more blocks than the
 * kernels for many rows do, and each block's warps share the keys. `mma` starts sooner than
 * `wgmma`. The limits here are about where those gains end on an H100. */
#include "family/attention/kernels.h"

enum { FEW_KEYS = 1024 /* in 16 bits; more are better split among the blocks of large tiles */ };

static tile decode_tile(int q, int kv, int stages) {
    return (tile){KERNEL_DECODE, {[AT_Q] = q, [AT_KV] = kv, [AT_STAGES] = stages}};
}

/* Products take most of the time in f32, so more blocks on an SM are worth more than stages. */
static tile f32_tile(const layout *cut, double tiles_an_sm, bool narrow) {
    if (cut->n.keys > 2L * FEW_KEYS) return (tile){0};
    if (tiles_an_sm <= (narrow ? 1.5 : 5)) return decode_tile(STRIP_ROWS, 64, 1);
    const bool many_rows = cut->queries * layout_group(cut) > DECODE_ROWS;
    return many_rows && tiles_an_sm <= 12 ? decode_tile(DECODE_ROWS, 64, 1) : (tile){0};
}

static tile half_tile(const layout *cut, double tiles_an_sm, int64_t head) {
    const int64_t keys = cut->n.keys;
    const bool narrow = head <= SLAB_COLUMNS, one_step = keys <= 64;
    if (keys <= FEW_KEYS && tiles_an_sm <= (!narrow ? 1 : one_step ? 4 : 2))
        return decode_tile(STRIP_ROWS, one_step ? 64 : 128, 2);
    if (!narrow || keys * head > 64L * SLAB_COLUMNS ||
        cut->queries * layout_group(cut) <= DECODE_ROWS)
        return (tile){0};
    /* A bias that no other sequence shares comes from memory, and more blocks hide that wait. */
    const bool own_bias = layout_stageable(cut) >> FIRST_EXTRA && layout_common_bytes(cut) == 0;
    return tiles_an_sm * (double)head <= 512 || (own_bias && 2 * head <= SLAB_COLUMNS)
               ? (tile){KERNEL_MMA, {[AT_Q] = 64, [AT_KV] = 64}}
               : (tile){0};
}

tile attention_small_tile(const layout *cut, const arch_facts *arch) {
    const spec *op = cut->call->spec;
    const attention_sizes *n = &cut->n;
    const int64_t rows = cut->queries * layout_group(cut), head = max_i64(n->d, n->dv);
    if (!arch->wgmma || op->batch_invariant || attention_is_scheduled(op) || rows <= STRIP_ROWS ||
        head > 2L * SLAB_COLUMNS || min_i64(cut->sizes.k, cut->sizes.v) == 1)
        return (tile){0};
    const double tiles_an_sm =
        (double)(cut->batch * n->kv_heads * divide_up(rows, STRIP_ROWS)) / arch->sm_count;
    return cut->sizes.q == 2 ? half_tile(cut, tiles_an_sm, head)
                             : f32_tile(cut, tiles_an_sm, head <= SLAB_COLUMNS);
}
