/* The attention kernels, as the planner sees them. */
#pragma once

#include "family/attention/attention.h"
#include "plan/step.h"

enum { KERNEL_MMA = GENERAL_KERNEL + 1, KERNEL_DECODE, KERNEL_WGMMA, KERNEL_LATENT, KERNEL_END };
enum { AT_Q, AT_KV, AT_STAGES, AT_SPLITS }; /* a tile's values */

enum { MOST_SPLITS = 256 };
enum { STRIP_ROWS = 16, DECODE_ROWS = 2 * STRIP_ROWS }; /* of decode's two sizes of tile */

/* A call, and how one kernel cuts it into tiles; templates/attention/params.h has the terms. */
typedef struct layout {
    const call *call;
    attention_sizes n;
    int64_t batch, queries; /* that the tile is chosen for: the call's own, unless it is ragged */
    ElementSizes sizes;
    tile tile;
    int head, head_v; /* as HEAD and HEAD_V */
    int64_t pack, rows;
    int64_t splits; /* in a ragged or paged call, the most that a sequence may get */
    int64_t paired_turns, paired_stacks; /* these three as in AttentionParams */
    bool by_cost;
    bool interleaved;            /* the sequences' stacks take turns */
    bool gathers, boxes, shares; /* as GATHERS, BOXES and SHARES */
    uint32_t staged;             /* a bit for each input that comes through shared memory */
    address partial_values, partial_totals; /* with several splits */
    address folded;                         /* for chunks.cu */
    /* For a ragged or paged call, as in AttentionParams. */
    address items, item_count, split_items;
    int64_t few_queries, places, first_partial, slot_partials;
    bool follows;
    bool listed; /* schedule.cu writes `items` */
} layout;

static inline int64_t layout_group(const layout *cut) { return cut->n.heads / cut->n.kv_heads; }
static inline int64_t layout_packs(const layout *cut) { return cut->n.heads / cut->pack; }
static inline int64_t layout_stacks(const layout *cut) {
    return cut->batch * cut->n.heads / cut->pack * cut->splits;
}
static inline int64_t layout_stack_tiles(const layout *cut) {
    return divide_up(cut->queries * cut->pack, cut->rows);
}
static inline int64_t layout_tiles(const layout *cut) {
    return layout_stacks(cut) * layout_stack_tiles(cut);
}

/* Whether blocks of keys start at multiples of their size. */
static inline bool layout_aligns(const layout *cut) {
    return cut->call->spec->batch_invariant ||
           (cut->boxes && attention_of(cut->call->spec)->page_table);
}
/* Of `split_items`. */
static inline int64_t layout_split_slots(const layout *cut) {
    return cut->splits > 1 ? (cut->shares ? 2 : 1) * cut->places : 0;
}

/* The fewest keys that are worth a split. */
static inline int64_t least_split_keys(int kernel) {
    return kernel == KERNEL_DECODE ? 128 : kernel == KERNEL_LATENT ? 256 : 512;
}

static inline int64_t layout_least_keys(const layout *cut) {
    return cut->call->spec->batch_invariant && cut->tile.kernel == KERNEL_WGMMA
               ? chunk_keys(cut->tile.values[AT_KV])
               : least_split_keys(cut->tile.kernel);
}
/* The most that a row has, with several splits. */
static inline int64_t layout_partials(const layout *cut) {
    if (!cut->call->spec->batch_invariant || cut->splits == 1) return cut->splits;
    return most_chunks((int)min_i64(cut->n.keys, cut->n.window + cut->n.queries),
                       (int)layout_least_keys(cut));
}

/* The tile for a call with too little work to fill the GPU. Its kernel is 0 for any other. */
tile attention_small_tile(const layout *cut, const arch_facts *arch);

/* For a layout that has its rows, and one split. */
int attention_choose_splits(const layout *cut, const target *gpu, const tile *chosen);
/* Sets `by_cost` and the pairs, once the splits are known. */
void attention_choose_order(layout *cut, const target *gpu, int kernel);

/* The inputs that staging.cu can copy, a bit for each. */
uint32_t layout_stageable(const layout *cut);
/* The bytes of the score's inputs that differ between heads, and that every sequence reads. */
double layout_common_bytes(const layout *cut);
/* For a complete tile. */
int attention_shared_bytes(const layout *cut, const tile *chosen, int limit);
/* Its blocks that are counted on to share an SM. */
int attention_sm_blocks(const layout *cut, const tile *chosen, int limit);

/* These take a layout that is complete. */

/* Makes room for the partials of so many rows. */
void attention_add_partials(plan *made, layout *cut, int64_t rows);
/* The step of the layout's kernel, for at most so many tiles. */
void attention_add_kernel(plan *made, layout *cut, const target *gpu, int64_t tiles);
/* Gives its array `lists`; NULL when there is no room. */
SplitList *attention_add_merge(plan *made, const layout *cut, int64_t warps);
/* The constants and structs that every step has, and after any other structs its arrays.
 * `kernel` is KERNEL_END for a step that reads no keys. */
void attention_add_params(plan *made, const layout *cut, int kernel);
void attention_add_arrays(plan *made, const layout *cut);
/* The blocks of the layout's kernel that run at once. */
int64_t attention_resident_blocks(const layout *cut, const target *gpu);

/* All the steps of a ragged or paged call. `few` is NULL, or the layout for the sequences whose
 * rows fit one of its tiles. */
void attention_add_scheduled(plan *made, layout *usual, layout *few, const target *gpu);
