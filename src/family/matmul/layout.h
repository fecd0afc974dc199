/* Layouts: how an index reaches memory. templates/matmul/params.h explains their modes. */
#pragma once

#include "family/matmul/matmul.h"

/* A tensor has a mode for each of its axes, and at most one more for each run of axes that it is
 * broadcast along. Folding batches into rows, and packing, may each store those a second time.
 * The norm's and the rotary embedding's tensors have at most one for each axis. */
enum {
    MAX_MODES = (MAX_MATRICES + 2) * KILN_MAX_RANK,
    POOL_MODES = 3 * MAX_MODES - 2 * MAX_FUSED_TENSORS * KILN_MAX_RANK
};

/* Holds the outer modes of a problem's layouts, so that a copy of the problem is small. */
typedef struct mode_pool {
    int used;
    Mode modes[POOL_MODES];
} mode_pool;

/* Most have one mode. Copies share `outer`, so only a layout with no copy may be appended to. */
typedef struct layout {
    Mode inner;
    int count; /* of all its modes */
    Mode *outer;
} layout;

static inline layout layout_of(int64_t extent, int64_t stride) {
    return (layout){{extent, extent > 1 ? stride : 0}, 1, NULL};
}

/* Mode 0 is the innermost. */
static inline Mode layout_mode(const layout *of, int index) {
    return index == 0 ? of->inner : of->outer[index - 1];
}

/* Appends the next outer mode, and joins it to the one before where it can. */
void layout_append(mode_pool *pool, layout *to, int64_t extent, int64_t stride);
/* For a copy in which what is broadcast stands once, and the rest so far `apart`. Points the layout
 * at the copy, and gives that of the `distinct` ones in the source. */
layout layout_renumber(mode_pool *pool, layout *which, int64_t apart, int64_t *distinct);
