/* The tiles of a built-in's search space: each is refused, passed over or right. */
#pragma once

#include "sweep.h"

typedef struct tile_sweep {
    const char *spec;
    const char *fields; /* overrides beside the tile, each followed by a comma */
    const char *dtype;
    const char *(*shapes_for)(const tile *); /* NULL from it leaves a tile out */
    uint64_t every;
    bool loads_impossible; /* to see them refused, which takes seconds and is alike in any dtype */
} tile_sweep;

/* Plans every tile. Each that runs is a kernel to compile, so one in `every` runs, and with
 * KILN_TEST_FULL all. A GPU runs a few more, until each kernel has run with every value of every
 * key that suits it. */
void check_search_space(const tile_sweep *sweep);
