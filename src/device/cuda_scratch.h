/* Scratch memory for launches that bring no workspace.
 *
 * It comes from a pool, in stream order. Allocating and freeing there takes almost half as long as
 * a launch, so each of the first few streams keeps its buffer: launches on one stream never overlap
 * in their use of it. A captured graph may run on any stream, and always allocates its own.
 *
 * Every function needs the device's context to be current. */
#pragma once

#include "device/driver.h"

#include <stdatomic.h>

enum { KEPT_STREAMS = 16, MOST_KEPT_BYTES = 32 << 20 };

typedef struct kept_scratch {
    atomic_ullong owner; /* 1 + the stream's id, which no later stream has; 0 when it is free */
    atomic_bool busy;    /* a thread is between the first and last step of a plan that uses it */
    CUdeviceptr memory;
    size_t bytes;
} kept_scratch;

typedef struct scratch_pool {
    CUmemoryPool pool; /* NULL where the GPU has no stream-ordered allocator */
    kept_scratch kept[KEPT_STREAMS];
} scratch_pool;

typedef struct scratch_lease {
    CUdeviceptr memory;
    CUstream stream;
    kept_scratch *kept; /* NULL: the memory was allocated for this launch alone */
} scratch_lease;

kiln_status scratch_open(scratch_pool *from, CUdevice gpu);
/* Once the GPU is idle. Yields `status`, or else its own failure. */
kiln_status scratch_close(scratch_pool *from, kiln_status status);

kiln_status scratch_borrow(scratch_pool *from, size_t bytes, CUstream stream, scratch_lease *lease);
/* Once the steps are queued. Yields `status`, or else its own failure. */
kiln_status scratch_return(const scratch_lease *lease, kiln_status status);
kiln_status scratch_reserve(scratch_pool *from, CUstream stream);
/* Frees the buffer of a stream that is about to be destroyed. */
kiln_status scratch_forget_stream(scratch_pool *from, CUstream stream);
