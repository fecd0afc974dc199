/* Counts what the process asks of the C library, and makes the disk misbehave. The linker's --wrap
 * sends kiln's calls here; heap allocations are counted whoever makes them. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

typedef struct spy_state {
    atomic_int allocations, file_calls, locks, source_hashes;
    bool disk_is_full;
    bool renames_vanish; /* a rename succeeds, and nothing is to be seen under either name */
    int fatal_write;     /* the process is killed halfway through its write of this number */
} spy_state;

extern spy_state spy;
