/* A small call takes about as long as one of its blocks. `decode` cuts it into more blocks than the
 * kernels for many rows do, and each block's warps share the keys. `mma` starts sooner than
 * `wgmma`. The limits here are about where those gains end on an H100. */
#include "family/attention/kernels.h"

enum { FEW_KEYS = 1024 /* in 16 bits; more are better split among the blocks of large tiles */ };
enum { SHORT_KEYS = 256 };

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

/* One strip of rows, with an SM to itself. A few long steps take less time than a merge. */
static tile strip_tile(const layout *cut, double tiles_an_sm, int64_t head) {
    const int64_t keys = cut->n.keys;
    if (cut->sizes.q != 2 || tiles_an_sm > 1 || keys <= 64 ||
        keys > (head <= SLAB_COLUMNS ? 768 : 512))
        return (tile){0};
    const int kv = divide_up(keys, 192) * 192 <= divide_up(keys, 128) * 128 ? 192 : 128;
    return (tile){KERNEL_DECODE,
                  {[AT_Q] = STRIP_ROWS, [AT_KV] = kv, [AT_STAGES] = 2, [AT_SPLITS] = 1}};
}

/* Products take most of the time in f32, so more blocks on an SM are worth more than stages. */
static tile f32_tile(const layout *cut, double tiles_an_sm, int64_t head) {
    const int64_t keys = cut->n.keys;
    const bool tiny = 2 * head <= SLAB_COLUMNS;
    if (keys > 2L * FEW_KEYS) return (tile){0};
    if (tiles_an_sm <= (head <= SLAB_COLUMNS ? 1.5 : 5)) return decode_tile(STRIP_ROWS, 64, 1);
    if (cut->queries * layout_group(cut) <= DECODE_ROWS ||
        layout_stageable(cut) & operand_bit(MASK))
        return (tile){0};
    if (tiles_an_sm <= (tiny && keys <= 64 ? 8 : 12)) return decode_tile(DECODE_ROWS, 64, 1);
    return tiny && keys <= SHORT_KEYS && stages_only_bias(cut) ? mma_tile(32, 2) : (tile){0};
}

static tile half_tile(const layout *cut, double tiles_an_sm, int64_t head) {
    const int64_t keys = cut->n.keys;
    const bool narrow = head <= SLAB_COLUMNS, tiny = 2 * head <= SLAB_COLUMNS;
    const bool one_step = keys <= 64, half_empty = divide_up(keys, 32) % 2;
    if (keys <= FEW_KEYS && tiles_an_sm <= (!narrow ? 1 : one_step && !tiny ? 4 : 2))
        return decode_tile(STRIP_ROWS, one_step ? 64 : 128, 2);
    if (!narrow || cut->queries * layout_group(cut) <= DECODE_ROWS) return (tile){0};
    /* With small heads, a short bias takes longer than the products. Small blocks load less of a
     * half-empty step, and hide the wait for a bias that no other sequence shares. */
    const bool waits_for_bias = tiny && stages_only_bias(cut);
    if (waits_for_bias && keys <= 128 && (half_empty || layout_common_bytes(cut) == 0))
        return mma_tile(32, 2);
    if (keys > (waits_for_bias ? SHORT_KEYS : 64L * SLAB_COLUMNS / max_i64(head, 1)) ||
        tiles_an_sm * (double)head > 512)
        return (tile){0};
    return layout_stageable(cut) ? mma_tile(64, 1) : mma_tile(half_empty ? 32 : 64, 2);
}

tile attention_small_tile(const layout *cut, const arch_facts *arch) {
    const spec *op = cut->call->spec;
    const attention_sizes *n = &cut->n;
    const int64_t rows = cut->queries * layout_group(cut), head = max_i64(n->d, n->dv);
    if (!arch->wgmma || op->batch_invariant || attention_is_scheduled(op) ||
        head > 2L * SLAB_COLUMNS || min_i64(cut->sizes.k, cut->sizes.v) == 1)
        return (tile){0};
    const double tiles_an_sm =
        (double)(cut->batch * n->kv_heads * divide_up(rows, STRIP_ROWS)) / arch->sm_count;
    if (rows <= STRIP_ROWS) return strip_tile(cut, tiles_an_sm, head);
    return cut->sizes.q == 2 ? half_tile(cut, tiles_an_sm, head) : f32_tile(cut, tiles_an_sm, head);
}
