/* How a call's tiles reach the SMs: into how many splits their keys go, and in what order. */
#include "family/attention/kernels.h"

/* Enough for a block on each SM, or for two where they fit and that leaves fewer idle.
 * Each split keeps some keys. */
static int splits_for(const layout *cut, const target *gpu, const tile *chosen, int64_t places) {
    const int64_t tiles = layout_tiles(cut);
    const bool fills = 4 * (places / tiles * tiles) >= 3 * places;
    const bool doubles =
        chosen->kernel == KERNEL_MMA || (chosen->kernel == KERNEL_DECODE && !fills);
    const int64_t keys = min_i64(cut->n.keys, cut->n.window + cut->n.queries);
    const int64_t parts = cut->call->spec->batch_invariant ? divide_up(keys, layout_least_keys(cut))
                                                           : keys / layout_least_keys(cut);
    const int64_t worthwhile = max_i64(min_i64(parts, MOST_SPLITS), 1);
    if (cut->call->spec->batch_invariant && chosen->kernel != KERNEL_WGMMA) return 1;
    if (keys <= 4 * (int64_t)chosen->values[AT_KV]) return 1; /* the merge would take longer */
    if (attention_is_scheduled(cut->call->spec)) return (int)worthwhile;
    /* Decoding's blocks draw all of Hopper's bandwidth from half its SMs. In f32, products set the
     * pace once the tiles are full. */
    const bool multiplies = cut->sizes.q > 2 && cut->queries * cut->pack > STRIP_ROWS;
    if (chosen->kernel == KERNEL_DECODE && has_wgmma(gpu) && !multiplies &&
        (double)tiles >= arch_facts_of(gpu->arch)->fitted->decode_sm_share * (double)places)
        return 1;
    /* A partial for each chunk may take twice the memory of the splits that fill the GPU. */
    if (cut->call->spec->batch_invariant &&
        cut->n.tokens * cut->n.heads >
            2 * places * chosen->values[AT_Q] / divide_up(keys, layout_least_keys(cut)))
        return 1;
    return (int)max_i64(min_i64((doubles ? 2 : 1) * places / tiles, worthwhile), 1);
}

/* Splits bring the merge kernel, so the GPU at hand has them only where a build machine would. */
int attention_choose_splits(const layout *cut, const target *gpu, const tile *chosen) {
    const int usual = usual_sm_count(gpu);
    const int splits = splits_for(cut, gpu, chosen, usual);
    return splits == 1 || gpu->sm_count == usual ? splits
                                                 : splits_for(cut, gpu, chosen, gpu->sm_count);
}

/* Of a causal call in 16 bits. A query moves two bytes for each column of its row of Q and of the
 * output, and multiplies that column for half of the keys. */
static bool is_memory_bound(const layout *cut, const target *gpu) {
    const arch_facts *arch = arch_facts_of(gpu->arch);
    return (double)cut->n.keys / 2 / (HALF_PRODUCTS_A_CYCLE * arch->sm_count) <
           2 / arch->fitted->read_bytes_a_cycle;
}

/* Sorting tiles by cost balances best, but has all their keys in use at once. That hurts where the
 * L2 cache cannot hold those, or memory sets the pace. Where costs rise
 * evenly, each pair of a late and an early tile costs the same. The persistent kernel then takes
 * such pairs, and sorts only its last two to four turns. */
void attention_choose_order(layout *cut, const target *gpu, int kernel) {
    const fitted_numbers *fitted = arch_facts_of(gpu->arch)->fitted;
    const attention_sizes *n = &cut->n;
    const double bytes = 2 * (double)(n->batch * n->kv_heads) * (double)(n->keys * (n->d + n->dv));
    const bool cached = bytes <= fitted->reused_bytes;
    const bool may_pair =
        kernel == KERNEL_WGMMA && 2 * n->queries > n->keys && 2 * n->window > n->keys;
    cut->by_cost = attention_of(cut->call->spec)->causal && layout_stack_tiles(cut) > 1 &&
                   !attention_is_scheduled(cut->call->spec) && (may_pair || cached);
    cut->paired_turns = cut->paired_stacks = 0;
    if (!cut->by_cost || !may_pair || (cached && !is_memory_bound(cut, gpu))) return;
    const int64_t blocks = attention_resident_blocks(cut, gpu);
    const int64_t turns = max_i64(layout_tiles(cut) / (2 * blocks) - 1, 0) * 2;
    const int64_t stacks = divide_up(turns * blocks, layout_stack_tiles(cut));
    if (stacks < layout_stacks(cut)) cut->paired_turns = turns, cut->paired_stacks = stacks;
}
