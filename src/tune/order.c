/* A best-first search. A candidate's remoteness is the fewest steps to it from one that was timed:
 * a step is one key changed, and being 4% slower than the best counts as one too. A key that both
 * leave to the planner is no change, so a new shape of tile comes with the stages and splits that
 * the planner's model gives it. The search ends when every untried candidate is remote. */
#include "tune/order.h"

#include <math.h>

static const double SLOWNESS_A_STEP = 0.04, REACH = 3;
/* A value that has only ever been in slow candidates puts the others that have it further off. */
static const double SLOWNESS_A_STEP_OF_VALUE = 0.4;

enum { LEAST_TRIED = 64, TRUSTED_COUNT = 4 };

static int steps_between(const candidate *a, const candidate *b) {
    int steps = 0;
    for (int key = 0; key < TILE_KEYS; key++) {
        const bool planned_a = a->planned >> key & 1, planned_b = b->planned >> key & 1;
        steps += tile_get(&a->place, key) != tile_get(&b->place, key) && !(planned_a && planned_b);
    }
    return steps ? steps : a != b;
}

/* The tile's place among the key's tallies, or a free one; -1 when they are full. */
static int find_tally(const order *guide, const tile *place, int key) {
    for (int i = 0; i < MOST_TALLIES; i++) {
        const tally *each = &guide->tallies[key][i];
        if (each->count == 0 ||
            (each->kernel == place->kernel && each->value == tile_get(place, key)))
            return i;
    }
    return -1;
}

static double value_steps(const order *guide, const candidate *which) {
    double worst = 0;
    for (int key = 0; key < TILE_KEYS; key++) {
        const int at = find_tally(guide, &which->place, key);
        if (at < 0 || guide->tallies[key][at].count == 0) continue;
        const tally *seen = &guide->tallies[key][at];
        const double trust = fmin((double)(seen->count - 1) / TRUSTED_COUNT, 1);
        const double slowness = seen->best - guide->best - SLOWNESS_A_STEP;
        worst = fmax(worst, trust * slowness / SLOWNESS_A_STEP_OF_VALUE);
    }
    return worst;
}

/* The seeds' surroundings are tried whatever their times. */
static double score(const order *guide, const candidate *which) {
    double steps =
        guide->best < INFINITY ? which->remoteness - guide->best / SLOWNESS_A_STEP : INFINITY;
    for (size_t i = 0; i < guide->space->seeds; i++)
        steps = fmin(steps, steps_between(which, &guide->space->items[i]));
    return steps + value_steps(guide, which);
}

void order_start(order *guide, search_space *space, bool exhaustive) {
    *guide =
        (order){.space = space, .exhaustive = exhaustive || space->is_specs_own, .best = INFINITY};
    for (size_t i = 0; i < space->count; i++) space->items[i].remoteness = INFINITY;
}

void order_learn(order *guide, const candidate *tried) {
    if (!candidate_may_win(tried) && tried->state != KILN_CANDIDATE_SLOW) return;
    const double time = log(tried->microseconds);
    guide->best = fmin(guide->best, time);
    for (size_t i = 0; i < guide->space->count; i++) {
        candidate *each = &guide->space->items[i];
        each->remoteness =
            fmin(each->remoteness, time / SLOWNESS_A_STEP + steps_between(each, tried));
    }
    for (int key = 0; key < TILE_KEYS; key++) {
        const int at = find_tally(guide, &tried->place, key);
        if (at < 0) continue;
        tally *seen = &guide->tallies[key][at];
        *seen = (tally){tried->place.kernel, tile_get(&tried->place, key), seen->count + 1,
                        seen->count ? fmin(seen->best, time) : time};
    }
}

static bool takes_any(const order *guide) {
    return guide->exhaustive || guide->started < LEAST_TRIED;
}

candidate *order_next(order *guide) {
    candidate *next = NULL;
    double lowest = takes_any(guide) ? INFINITY : nextafter(REACH, INFINITY);
    for (size_t i = 0; i < guide->space->count; i++) {
        candidate *each = &guide->space->items[i];
        if (each->started) continue;
        const double steps = i < guide->space->seeds ? -INFINITY : score(guide, each);
        if (steps >= lowest) continue;
        next = each;
        lowest = steps;
    }
    if (next) next->started = true;
    guide->started += next != NULL;
    return next;
}

size_t order_remaining(const order *guide) {
    size_t count = 0;
    for (size_t i = 0; i < guide->space->count; i++) {
        const candidate *each = &guide->space->items[i];
        count += !each->started && (guide->exhaustive || score(guide, each) <= REACH);
    }
    return count;
}
