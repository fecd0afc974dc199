/* Which candidate to try next, and when to stop. */
#pragma once

#include "tune/space.h"

enum { MOST_TALLIES = 128 };

/* The best time so far among the candidates that have one kernel, and one value of one key. */
typedef struct tally {
    int32_t kernel, value;
    int count;
    double best;
} tally;

typedef struct order {
    search_space *space;
    bool exhaustive;
    double best; /* the logarithm of the best time */
    size_t started;
    tally tallies[TILE_KEYS][MOST_TALLIES];
} order;

void order_start(order *guide, search_space *space, bool exhaustive);
/* Takes in what became of a candidate. */
void order_learn(order *guide, const candidate *tried);
/* Starts the most promising candidate. NULL when none is worth it, for now. */
candidate *order_next(order *guide);
/* How many more look worth starting. */
size_t order_remaining(const order *guide);
