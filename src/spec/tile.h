/* Tile parameters: what a family offers, and what a spec pins or would have tuned. */
#pragma once

#include "base/text.h"
#include "spec/json.h"

#include <string.h>

enum { MAX_TILE_PARAMETERS = 15, TILE_KEYS = 1 + MAX_TILE_PARAMETERS, MAX_TUNE_VALUES = 64 };

/* Zero is "not chosen" throughout. A parameter that may be 0 holds this in its place. */
enum { TILE_ZERO = INT32_MIN };
static inline int32_t tile_number(int32_t held) { return held == TILE_ZERO ? 0 : held; }

typedef struct tile {
    int32_t kernel; /* 1 + a position in the family's kernel names */
    int32_t values[MAX_TILE_PARAMETERS];
} tile;

static inline bool has_any_value(const int32_t *values) {
    return memcmp(values, (tile){0}.values, sizeof((tile){0}.values)) != 0;
}

typedef struct tile_parameter {
    const char *name;
    int32_t lowest, highest, multiple;
} tile_parameter;

/* Values to try: list 0 is for the kernel, and list 1 + i for parameter i. */
typedef struct tile_space {
    const int32_t *values[TILE_KEYS];
    int counts[TILE_KEYS];
} tile_space;

/* Initialises one list of a tile_space. */
#define SEARCH_LIST(key, ...)                                                                      \
    .values[key] = (const int32_t[]){__VA_ARGS__},                                                 \
    .counts[key] = COUNT_OF(((const int32_t[]){__VA_ARGS__}))
#define SEARCH_KERNELS(...) SEARCH_LIST(0, __VA_ARGS__)
#define SEARCH_VALUES(parameter, ...) SEARCH_LIST(1 + (parameter), __VA_ARGS__)

typedef struct tile_form {
    const char *const *kernels;                     /* NULL-terminated */
    tile_parameter parameters[MAX_TILE_PARAMETERS]; /* ended by a NULL name */
    /* Refuses values that are each in range and cannot go together, whatever the values that are
     * still 0. May be NULL. */
    kiln_status (*check)(const tile *chosen);
    /* What the tuner tries, besides the planner's own value for each key. The combinations need
     * not all be possible. */
    tile_space search;
    bool is_declared_by_spec; /* each spec has its own parameters, which take any int */
} tile_form;

/* Refuses a tile with the limit it breaks. */
kiln_status tile_check(const tile_form *form, const tile *chosen);
/* With `limits`, also refuses what tile_check would, at the value's place. */
kiln_status tile_read(const json_source *source, const cJSON *node, const tile_form *form,
                      bool limits, tile *chosen);
kiln_status tile_read_space(const json_source *source, const cJSON *node, const tile_form *form,
                            arena *pool, tile_space *space);

/* Keys are numbered as the lists of a tile_space are. */
static inline int32_t tile_get(const tile *chosen, int key) {
    return key ? chosen->values[key - 1] : chosen->kernel;
}
static inline void tile_set(tile *chosen, int key, int32_t value) {
    *(key ? &chosen->values[key - 1] : &chosen->kernel) = value;
}

/* Takes each value that `over` chooses. */
void tile_overlay(tile *under, const tile *over);
bool tile_is_empty(const tile *chosen);
/* As JSON. */
void tile_print(text *out, const tile_form *form, const tile *chosen);
