/* Counts kiln's and cJSON's heap allocations, and makes them fail. The linker's --wrap sends kiln's
 * calls here, so those of the fake driver and of cmocka are left alone. */
#pragma once

#include <stdbool.h>

/* Allocation number `failing` (from 1; 0: none) fails, and with `for_good` every later one too. */
void heap_watch(int failing, bool for_good);

typedef struct heap_record {
    int allocations, leaks;
} heap_record;

/* What happened since heap_watch. */
heap_record heap_stop(void);
