/* Walks through the public API that stop at the first failure and then free all that they made. */
#pragma once

#include "rig.h"

typedef struct tour tour;

typedef struct route {
    const char *name;
    kiln_status (*walk)(tour *on);
    const char *device;                  /* NULL: the fake GPU */
    const char *spec, *overrides, *call; /* with ' for " */
} route;

typedef struct travelogue {
    kiln_status status;
    error_text message;
    uint64_t digest; /* of all that the walk saw: equal for two that went alike */
    bool forgives;   /* it goes on after failures, and says so only of a candidate */
    int warnings;
    error_text warning; /* the latest */
} travelogue;

/* Fills ./shipped and writes the files that routes read. It opens no driver. */
void prepare_routes(void);
/* NULL past the last. There is one for each family; with KILN_TEST_FULL, for each built-in. */
const route *route_at(size_t index);

/* Starts with ./cache empty. `around` is called with true before the first kiln call, and with
 * false after the last. */
travelogue take_tour(const route *way, void (*around)(bool starting));
