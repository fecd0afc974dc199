/* The steps of a ragged or paged call, and room for the work lists that they write. The host knows
 * no lengths, so every size here is a bound that holds for all of them. */
#include "family/attention/kernels.h"

static const strategy schedule = {"schedule", "attention/schedule.cu", "attention_schedule",
                                  .pdl = true};

/* Only a sequence's last tile is partly empty. The padding of a ragged call counts as two more. */
static int64_t most_tiles(const layout *cut) {
    if (!attention_of(cut->call->spec)->q_starts) return cut->batch * layout_stack_tiles(cut);
    const int64_t sequences = min_i64(cut->n.batch + 2, cut->n.tokens);
    return sequences + (cut->follows ? 0 : (cut->n.tokens * cut->pack - sequences) / cut->rows);
}

static int64_t most_places(const layout *cut, const target *gpu) {
    return max_i64(attention_resident_blocks(cut, gpu) / layout_packs(cut), 1);
}

/* These two decide which kernels run, so they count the SMs that a build machine would. */

static int64_t usual_places(const layout *cut, target gpu) {
    gpu.sm_count = usual_sm_count(&gpu);
    return most_places(cut, &gpu);
}

/* One sequence's tiles are in order of cost, and in one wave the order does not matter. */
static bool plans_itself(const layout *cut, const target *gpu) {
    const int64_t waves = cut->n.batch == 1 ? LIST_TURNS / 2 : 1;
    return cut->tile.kernel == KERNEL_WGMMA && cut->n.batch <= LIST_BATCH &&
           cut->batch * layout_stack_tiles(cut) <= waves * usual_places(cut, *gpu);
}

/* Where every sequence has a place of its own, a second kernel would only add its launch. */
static bool serves_all(const layout *cut, const target *gpu) {
    return plans_itself(cut, gpu) &&
           (cut->n.batch == 1 ||
            cut->n.batch - 1 + layout_stack_tiles(cut) <= usual_places(cut, *gpu));
}

/* Sets the places, makes room for the lists, and gives the count of partials. */
static int64_t add_lists(plan *made, layout *cut, const target *gpu) {
    const int64_t tiles = most_tiles(cut), heads = cut->n.heads;
    cut->places = most_places(cut, gpu);
    cut->splits = min_i64(cut->splits, cut->places);
    cut->places = min_i64(cut->places, tiles * cut->splits);
    const int64_t slots = layout_split_slots(cut);
    cut->split_items = plan_add_scratch(made, (size_t)slots * sizeof(WorkItem));
    if (cut->shares) {
        /* A tile that divides a query's heads touches two more queries. */
        const int64_t queries = cut->rows / cut->pack + (cut->rows % cut->pack ? 2 : 0);
        cut->slot_partials = min_i64(queries, cut->n.queries) * heads;
        return slots * cut->slot_partials;
    }
    cut->listed = !plans_itself(cut, gpu);
    if (cut->listed) {
        cut->item_count = plan_add_scratch(made, sizeof(int32_t));
        cut->items = plan_add_scratch(made, (size_t)(tiles + slots) * sizeof(WorkItem));
    }
    return min_i64(slots * cut->rows * layout_packs(cut),
                   cut->n.tokens * heads * layout_partials(cut));
}

static void add_kernels(plan *made, layout *cut, const target *gpu) {
    if (cut->listed) {
        plan_add_step(made, &schedule, cut->call, 1, SCHEDULE_THREADS);
        step_use_shared(made, SCHEDULE_SHARED_BYTES);
        attention_add_params(made, cut, KERNEL_END);
        attention_add_arrays(made, cut);
    }
    const int64_t items = cut->shares ? cut->places : most_tiles(cut) + layout_split_slots(cut);
    attention_add_kernel(made, cut, gpu, items * layout_packs(cut));
}

/* The lists divide the warps that the GPU holds at once. */
static void add_merge(plan *made, layout *const cuts[SPLIT_LISTS], const target *gpu) {
    const int64_t each =
        (int64_t)MERGE_WARPS * MERGE_BLOCKS_PER_SM * gpu->sm_count / (cuts[1] ? 2 : 1);
    SplitList lists[SPLIT_LISTS] = {0};
    int64_t warps = 0;
    for (int i = 0; i < SPLIT_LISTS; i++) {
        const layout *cut = cuts[i] ? cuts[i] : cuts[0];
        const int64_t splits = cuts[i] ? layout_split_slots(cut) * layout_packs(cut) : 0;
        /* Two splits bring the fewest warps for a tile's pieces. */
        const int64_t pieces =
            min_i64(cut->rows, cut->queries * cut->pack) * merge_pieces(2, (int)cut->n.dv);
        const int64_t split_warps =
            max_i64(min_i64(each / max_i64(splits, 1), divide_up(pieces, 2)), 1);
        lists[i] = (SplitList){.warps = splits * split_warps,
                               .rows = cut->rows,
                               .split_warps = make_divisor(split_warps, false),
                               .packs = make_divisor(layout_packs(cut), false),
                               .pack = make_divisor(cut->pack, false)};
        warps += lists[i].warps;
    }
    if (warps == 0) return;
    SplitList *given = attention_add_merge(made, cuts[0], warps);
    for (int i = 0; given && i < SPLIT_LISTS; i++) {
        given[i] = lists[i];
        if (cuts[i]) step_bind(made, step_offset_of(made, &given[i].items), cuts[i]->split_items);
    }
}

void attention_add_scheduled(plan *made, layout *usual, layout *few, const target *gpu) {
    if (serves_all(usual, gpu)) few = NULL;
    usual->few_queries = usual->shares ? INT32_MAX : 0;
    if (few) {
        usual->few_queries = few->few_queries = few->rows / few->pack;
        few->follows = true;
    }
    const int64_t partials = add_lists(made, usual, gpu),
                  few_partials = few ? add_lists(made, few, gpu) : 0;
    attention_add_partials(made, usual, partials + few_partials);
    add_kernels(made, usual, gpu);
    if (few) {
        few->partial_values = usual->partial_values;
        few->partial_totals = usual->partial_totals;
        few->first_partial = partials;
        add_kernels(made, few, gpu);
    }
    add_merge(made, (layout *const[]){usual, few}, gpu);
}
