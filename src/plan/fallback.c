#include "plan/fallback.h"

#include "plan/planner.h"

void fallbacks_rank(const call *bound, const target *gpu, plan *scratch, fallback_list *list) {
    const tile *const tiles = planner_of(bound->spec)->fallback_tiles;
    double cycles[MAX_FALLBACK_TILES];
    list->count = list->of_best_kernel = 0;
    if (!tiles) return;
    plan_call(bound, gpu, scratch);
    const int best_kernel = scratch->tile.kernel;
    for (int pass = 0; pass < 2; pass++) {
        list->of_best_kernel = list->count;
        for (const tile *each = tiles; each->kernel && list->count < MAX_FALLBACK_TILES; each++) {
            if ((each->kernel != best_kernel) != pass || !plan_with_tile(bound, gpu, each, scratch))
                continue;
            int at = list->count++;
            for (; at > 0 && list->tiles[at - 1]->kernel == each->kernel &&
                   cycles[at - 1] > scratch->cycles;
                 at--)
                list->tiles[at] = list->tiles[at - 1], cycles[at] = cycles[at - 1];
            list->tiles[at] = each, cycles[at] = scratch->cycles;
        }
    }
}

void plan_fallback(const call *bound, const target *gpu, plan *made) {
    for (const tile *each = planner_of(bound->spec)->fallback_tiles; each && each->kernel; each++)
        if (plan_with_tile(bound, gpu, each, made)) return;
    plan_general(bound, gpu, made);
}
