/* One search on the scripted device, with all that it reported. */
#pragma once

#include "harness.h"
#include "scripted.h"

#include <kiln/tune.h>

/* Four tiles of `add`. The default has a size of 1024. */
#define FOUR_SIZES "{'tune': {'size': [256, 512, 1024, 2048]}}"
#define SMALL_ADD "{'shapes': {'a': [4096], 'b': [4096]}}"

typedef struct tuner_rig {
    kiln_context *context;
    kiln_tune_options options;
    kiln_tune_result result;
    kiln_candidate told[4096]; /* each in its latest state */
    size_t count;
    size_t stop_after; /* so many candidates; 0: never */
} tuner_rig;

extern tuner_rig rig;

/* For cmocka: a fresh device and options, in an empty current folder. */
int rig_set_up(void **state);
int rig_tear_down(void **state);
#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_set_up, rig_tear_down)

/* JSON here has ' for ". */
kiln_status tune(const char *spec, const char *overrides, const char *call);
/* The one candidate whose tile has these words. */
const kiln_candidate *told_of(const char *words);
/* "ORIGIN TILE" for the call, as a new op would plan it. */
const char *choice_for(const char *spec, const char *call);
