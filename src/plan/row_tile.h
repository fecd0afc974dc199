/* The tile of the row families, and the row groups of those that write whole rows. */
#pragma once

#include "plan/rows.h"

enum { ROW_TILE_THREADS, ROW_TILE_UNROLL, ROW_TILE_GROUP, ROW_TILE_SPLITS };
enum { MAX_THREADS = 1024, MAX_UNROLL = 16 };

#define ROW_TILE_PARAMETERS(most_splits)                                                           \
    {                                                                                              \
        [ROW_TILE_THREADS] = {"threads", 32, MAX_THREADS, 32},                                     \
        [ROW_TILE_UNROLL] = {"unroll", 1, MAX_UNROLL, 1},                                          \
        [ROW_TILE_GROUP] = {"group", 1, MAX_THREADS, 1},                                           \
        [ROW_TILE_SPLITS] = {"splits", 1, most_splits, 1},                                         \
    }

#define ROW_GROUP_SEARCH SEARCH_VALUES(ROW_TILE_GROUP, 1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024)

kiln_status row_tile_check(const tile *chosen);

static inline int row_tile_value(const tile *chosen, int parameter, int64_t otherwise) {
    return chosen->values[parameter] ? chosen->values[parameter] : (int)otherwise;
}

/* Sets `threads` and `group`: the tile's, else as near to these wishes as the tile allows. */
void row_groups_fit(const tile *chosen, int threads, int64_t group, row_groups *groups);
/* The smallest group that reads a row along its memory well. */
int row_least_group(const row_layout *layout);
/* Whether that group covers a row with one vector each. */
static inline bool row_is_tiny(const row_layout *layout) {
    return layout->width > 1 && !layout->across && !layout->ragged &&
           layout->vectors <= row_least_group(layout);
}
void row_tile_record(tile *chosen, const row_groups *groups);

/* Softmax and rowwise either hold a row in registers or pass over it several times. */
enum { KERNEL_HELD = GENERAL_KERNEL + 1, KERNEL_PASSES };
extern const tile_form whole_row_tiles;

/* What a kernel asks of a thread's registers. */
typedef struct row_load {
    int values;      /* numbers kept for each element held */
    bool lean;       /* and next to nothing else */
    bool brief;      /* it merges once, so two vectors a thread keep memory busy in any batch */
    bool busy;       /* so much else that the head and tail take the room of a vector */
    bool lanes;      /* it can work on several rows at once, in the lanes of a vector */
    bool transposes; /* it can be INTERLEAVED with its vectors along the rows */
} row_load;

/* Completes made->tile, kernel included. False when the tile does not suit the call. */
bool whole_rows_choose(const row_space *space, const target *gpu, row_load load, plan *made,
                       row_layout *layout, row_groups *groups);
