#include "device/cuda_scratch.h"

kiln_status scratch_open(scratch_pool *from, CUdevice gpu) {
    int supported = 0;
    TRY(DRIVER(cuDeviceGetAttribute, &supported, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED, gpu));
    if (!supported) return KILN_OK;
    const CUmemPoolProps properties = {
        .allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
        .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = gpu}};
    TRY(DRIVER(cuMemPoolCreate, &from->pool, &properties));
    cuuint64_t kept = (cuuint64_t)256 << 20; /* else each synchronise hands the memory back */
    return DRIVER(cuMemPoolSetAttribute, from->pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept);
}

kiln_status scratch_close(scratch_pool *from, kiln_status status) {
    for (const kept_scratch *each = from->kept; each < from->kept + KEPT_STREAMS; each++)
        if (each->memory) status = UNDO(status, cuMemFree, each->memory);
    return from->pool ? UNDO(status, cuMemPoolDestroy, from->pool) : status;
}

static kept_scratch *find_owned(scratch_pool *from, unsigned long long owner) {
    for (kept_scratch *each = from->kept; each < from->kept + KEPT_STREAMS; each++)
        if (atomic_load(&each->owner) == owner) return each;
    return NULL;
}

/* The stream's buffer, marked busy; with `claim`, a free one if it has none. NULL when the stream
 * is capturing, or there is none, or another thread is queueing a plan on this stream. The driver
 * does not promise each thread's default stream an id of its own, so those keep nothing. */
static kiln_status take_kept(scratch_pool *from, CUstream stream, bool claim, kept_scratch **kept) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    unsigned long long id = 0, nobody = 0;
    *kept = NULL;
    if (stream == CU_STREAM_PER_THREAD) return KILN_OK;
    TRY(DRIVER(cuStreamIsCapturing, stream, &capture));
    if (capture != CU_STREAM_CAPTURE_STATUS_NONE) return KILN_OK;
    TRY(DRIVER(cuStreamGetId, stream, &id));
    kept_scratch *found = find_owned(from, id + 1);
    if (!found && claim) {
        found = find_owned(from, nobody);
        if (found && !atomic_compare_exchange_strong(&found->owner, &nobody, id + 1)) found = NULL;
    }
    if (found && !atomic_exchange(&found->busy, true)) *kept = found;
    return KILN_OK;
}

static kiln_status empty(kept_scratch *kept, CUstream stream) {
    const CUdeviceptr memory = kept->memory;
    kept->memory = kept->bytes = 0;
    return memory ? DRIVER(cuMemFreeAsync, memory, stream) : KILN_OK;
}

/* Doubling keeps a growing call from allocating at every launch. */
static kiln_status grow(scratch_pool *from, kept_scratch *kept, size_t bytes, CUstream stream) {
    size_t size = 1 << 16;
    while (size < bytes) size *= 2;
    CUdeviceptr memory = 0;
    TRY(empty(kept, stream));
    TRY(DRIVER(cuMemAllocFromPoolAsync, &memory, size, from->pool, stream));
    kept->memory = memory;
    kept->bytes = size;
    return KILN_OK;
}

kiln_status scratch_borrow(scratch_pool *from, size_t bytes, CUstream stream,
                           scratch_lease *lease) {
    if (!from->pool)
        return FAIL(KILN_ERROR_UNSUPPORTED,
                    "this GPU cannot allocate in stream order: pass a \"workspace\" of %zu bytes",
                    bytes);
    *lease = (scratch_lease){.stream = stream};
    if (bytes <= MOST_KEPT_BYTES) TRY(take_kept(from, stream, true, &lease->kept));
    if (!lease->kept)
        return DRIVER(cuMemAllocFromPoolAsync, &lease->memory, bytes, from->pool, stream);
    const kiln_status status =
        bytes > lease->kept->bytes ? grow(from, lease->kept, bytes, stream) : KILN_OK;
    lease->memory = lease->kept->memory;
    return status == KILN_OK ? KILN_OK : scratch_return(lease, status);
}

kiln_status scratch_return(const scratch_lease *lease, kiln_status status) {
    if (!lease->kept) return UNDO(status, cuMemFreeAsync, lease->memory, lease->stream);
    atomic_store_explicit(&lease->kept->busy, false, memory_order_release);
    return status;
}

kiln_status scratch_reserve(scratch_pool *from, CUstream stream) {
    if (!from->pool) return KILN_OK;
    scratch_lease lease;
    TRY(scratch_borrow(from, MOST_KEPT_BYTES, stream, &lease));
    return scratch_return(&lease, KILN_OK);
}

kiln_status scratch_forget_stream(scratch_pool *from, CUstream stream) {
    kept_scratch *kept;
    for (;;) { /* threads that make a stream's first launches at once may each claim a buffer */
        TRY(take_kept(from, stream, false, &kept));
        if (!kept) return KILN_OK;
        const kiln_status status = empty(kept, stream);
        atomic_store(&kept->busy, false);
        atomic_store(&kept->owner, 0);
        TRY(status);
    }
}
