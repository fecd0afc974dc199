/* A GPU, through the driver API and the primary context that cudart and PyTorch use too. */
#include "device/cuda_launch.h"
#include "device/cuda_scratch.h"

#include <stdio.h>

typedef struct module {
    struct module *next;
    CUmodule handle;
} module;

typedef struct cuda_device {
    device base;
    CUdevice handle;
    CUcontext context;
    scratch_pool scratch;
    CUdeviceptr fault;
    _Atomic(module *) modules;
} cuda_device;

/* What to put back after a visit to the device's context. */
typedef struct visit {
    bool pushed, relaxed;
    CUstreamCaptureMode mode;
} visit;

/* A call that is no stream work must not upset a capture in progress, on this thread or another.
 * Nor must allocating in stream order, which the driver counts as unsafe too. */
enum { STREAM_WORK = false, SETUP_WORK = true };

static kiln_status check(device *self) {
    (void)self;
    return driver.forked ? FAIL(KILN_ERROR_NO_DEVICE, "%s", driver_open()) : KILN_OK;
}

static kiln_status leave(visit *stay, kiln_status status) {
    CUcontext popped;
    if (stay->relaxed) status = UNDO(status, cuThreadExchangeStreamCaptureMode, &stay->mode);
    return stay->pushed ? UNDO(status, cuCtxPopCurrent, &popped) : status;
}

static kiln_status enter(device *self, bool setup, visit *stay) {
    CUcontext own = ((cuda_device *)self)->context, current = NULL;
    *stay = (visit){.mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    TRY(check(self));
    TRY(DRIVER(cuCtxGetCurrent, &current));
    if (current != own) TRY(DRIVER(cuCtxPushCurrent, own));
    stay->pushed = current != own;
    if (!setup) return KILN_OK;
    const kiln_status status = DRIVER(cuThreadExchangeStreamCaptureMode, &stay->mode);
    stay->relaxed = status == KILN_OK;
    return stay->relaxed ? KILN_OK : leave(stay, status);
}

/* Returns the status of `work`, evaluated in the device's context. */
#define RETURN_WITHIN(self, setup, work)                                                           \
    do {                                                                                           \
        visit stay;                                                                                \
        TRY(enter(self, setup, &stay));                                                            \
        return leave(&stay, work);                                                                 \
    } while (0)

static CUdeviceptr device_pointer(const void *pointer) { return (CUdeviceptr)(uintptr_t)pointer; }

/* A cubin runs only within its major architecture; PTX runs on any later GPU. */
static kiln_status load_module(const device *self, const kernel_code *code, CUmodule *handle) {
    const kernel_image *image = code->image;
    const int arch = code->step->kernel.arch;
    if (image->cubin_size > 0 && arch / 10 == self->target.arch / 10 &&
        driver.cuModuleLoadData(handle, image->cubin) == CUDA_SUCCESS)
        return KILN_OK;
    const kiln_status status = DRIVER(cuModuleLoadData, handle, image->ptx);
    if (status != KILN_OK)
        error_prefix("the driver, for CUDA %d.%d, cannot load the sm_%d kernel from NVRTC %d.%d: ",
                     VERSION_PARTS(driver.version), arch, VERSION_PARTS(image->compiler));
    if (status != KILN_OK && image->compiler > driver.version)
        error_append("; update the driver, or compile with an older NVRTC (KILN_NVRTC names one)");
    return status;
}

/* A plain CUDA kernel may have static shared memory too, and may ask each launch for another amount
 * of dynamic memory. It is allowed all that is left. */
static kiln_status find_function(const device *self, const kernel_code *code, CUmodule handle,
                                 CUfunction *function) {
    const strategy *kind = code->step->kernel.strategy;
    int dynamic_bytes = (int)code->step->shared_bytes, static_bytes = 0;
    TRY(DRIVER(cuModuleGetFunction, function, handle, image_symbol(code->image, kind->entry)));
    if (kind->is_plain_cuda) {
        TRY(DRIVER(cuFuncGetAttribute, &static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES,
                   *function));
        dynamic_bytes = (int)self->shared_limit - static_bytes;
    }
    if (static_bytes + dynamic_bytes <= PORTABLE_SHARED_BYTES) return KILN_OK;
    return DRIVER(cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  dynamic_bytes);
}

static kiln_status load_function(cuda_device *gpu, const kernel_code *code, CUfunction *function) {
    CUmodule handle;
    TRY(load_module(&gpu->base, code, &handle));
    module *loaded = malloc(sizeof *loaded);
    const kiln_status status =
        loaded ? find_function(&gpu->base, code, handle, function) : FAIL_MEMORY();
    if (status != KILN_OK) {
        driver.cuModuleUnload(handle);
        free(loaded);
        return status;
    }
    *loaded = (module){atomic_load(&gpu->modules), handle};
    while (!atomic_compare_exchange_weak(&gpu->modules, &loaded->next, loaded)) continue;
    return KILN_OK;
}

static kiln_status load(device *self, const kernel_code *code, void **function) {
    RETURN_WITHIN(self, SETUP_WORK,
                  load_function((cuda_device *)self, code, (CUfunction *)function));
}

static bool uses_pool(const launch *work) {
    return work->plan->scratch_bytes > 0 && !work->call->workspace;
}

static kiln_status launch_with_scratch(cuda_device *gpu, const launch *work, CUstream stream) {
    const kiln_tensor *workspace = work->call->workspace;
    if (!uses_pool(work))
        return cuda_launch(work, workspace ? device_pointer(workspace->data) : 0, gpu->fault,
                           stream);
    scratch_lease lease;
    TRY(scratch_borrow(&gpu->scratch, work->plan->scratch_bytes, stream, &lease));
    return scratch_return(&lease, cuda_launch(work, lease.memory, gpu->fault, stream));
}

static kiln_status launch_plan(device *self, const launch *work, kiln_stream stream) {
    RETURN_WITHIN(self, uses_pool(work) ? SETUP_WORK : STREAM_WORK,
                  launch_with_scratch((cuda_device *)self, work, stream));
}

static kiln_status ask_capture(CUstream stream, bool *capturing) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    TRY(DRIVER(cuStreamIsCapturing, stream, &capture));
    *capturing = capture != CU_STREAM_CAPTURE_STATUS_NONE;
    return KILN_OK;
}

static kiln_status is_capturing(device *self, kiln_stream stream, bool *capturing) {
    RETURN_WITHIN(self, STREAM_WORK, ask_capture(stream, capturing));
}

static kiln_status reserve_scratch(device *self, kiln_stream stream) {
    RETURN_WITHIN(self, SETUP_WORK, scratch_reserve(&((cuda_device *)self)->scratch, stream));
}

static kiln_status largest_cluster(device *self, const step *which, void *function,
                                   kiln_stream stream, int *blocks) {
    RETURN_WITHIN(self, SETUP_WORK, cuda_largest_cluster(which, function, stream, blocks));
}

static kiln_status synchronize(device *self, kiln_stream stream) {
    RETURN_WITHIN(self, SETUP_WORK, DRIVER(cuStreamSynchronize, stream));
}

static kiln_status alloc(device *self, size_t bytes, void **memory) {
    visit stay;
    CUdeviceptr pointer = 0;
    TRY(enter(self, SETUP_WORK, &stay));
    const kiln_status status = DRIVER(cuMemAlloc, &pointer, bytes);
    if (status == KILN_OK) *memory = (void *)(uintptr_t)pointer;
    return leave(&stay, status);
}

static kiln_status free_memory(device *self, void *memory) {
    RETURN_WITHIN(self, SETUP_WORK, DRIVER(cuMemFree, device_pointer(memory)));
}

static kiln_status copy(device *self, void *to, const void *from, size_t bytes,
                        kiln_stream stream) {
    RETURN_WITHIN(self, STREAM_WORK,
                  DRIVER(cuMemcpyAsync, device_pointer(to), device_pointer(from), bytes, stream));
}

static kiln_status fill(device *self, void *to, uint8_t byte, size_t bytes, kiln_stream stream) {
    RETURN_WITHIN(self, STREAM_WORK,
                  DRIVER(cuMemsetD8Async, device_pointer(to), byte, bytes, stream));
}

static kiln_status stream_create(device *self, kiln_stream *stream) {
    RETURN_WITHIN(self, SETUP_WORK,
                  DRIVER(cuStreamCreate, (CUstream *)stream, CU_STREAM_NON_BLOCKING));
}

static kiln_status destroy_stream(cuda_device *gpu, CUstream stream) {
    const kiln_status status = scratch_forget_stream(&gpu->scratch, stream);
    return UNDO(status, cuStreamDestroy, stream);
}

static kiln_status stream_free(device *self, kiln_stream stream) {
    RETURN_WITHIN(self, SETUP_WORK, destroy_stream((cuda_device *)self, stream));
}

static kiln_status stream_wait(device *self, kiln_stream stream, kiln_event event) {
    RETURN_WITHIN(self, STREAM_WORK, DRIVER(cuStreamWaitEvent, stream, event, 0));
}

static kiln_status event_create(device *self, kiln_event *event) {
    RETURN_WITHIN(self, SETUP_WORK, DRIVER(cuEventCreate, (CUevent *)event, CU_EVENT_DEFAULT));
}

static kiln_status event_free(device *self, kiln_event event) {
    RETURN_WITHIN(self, SETUP_WORK, DRIVER(cuEventDestroy, event));
}

static kiln_status event_record(device *self, kiln_event event, kiln_stream stream) {
    RETURN_WITHIN(self, STREAM_WORK, DRIVER(cuEventRecord, event, stream));
}

static kiln_status time_between(CUevent start, CUevent end, double *microseconds) {
    float milliseconds = 0;
    TRY(DRIVER(cuEventSynchronize, end));
    TRY(DRIVER(cuEventElapsedTime, &milliseconds, start, end));
    *microseconds = 1e3 * milliseconds;
    return KILN_OK;
}

static kiln_status event_elapsed(device *self, kiln_event start, kiln_event end,
                                 double *microseconds) {
    RETURN_WITHIN(self, SETUP_WORK, time_between(start, end, microseconds));
}

static kiln_status instantiate(CUstream stream, CUgraphExec *executable) {
    CUgraph graph;
    TRY(DRIVER(cuStreamEndCapture, stream, &graph));
    const kiln_status status = DRIVER(cuGraphInstantiateWithFlags, executable, graph, 0);
    return UNDO(status, cuGraphDestroy, graph);
}

static kiln_status abandon_capture(CUstream stream) {
    CUgraph graph;
    TRY(DRIVER(cuStreamEndCapture, stream, &graph));
    return DRIVER(cuGraphDestroy, graph);
}

static kiln_status capture_abandon(device *self, kiln_stream stream) {
    RETURN_WITHIN(self, STREAM_WORK, abandon_capture(stream));
}

/* A caller who is told of a failure will not end the capture. */
static kiln_status capture_begin(device *self, kiln_stream stream) {
    visit stay;
    TRY(enter(self, STREAM_WORK, &stay));
    const kiln_status begun = DRIVER(cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    const kiln_status status = leave(&stay, begun);
    if (begun == KILN_OK && status != KILN_OK) KEEPING_ERROR(capture_abandon(self, stream));
    return status;
}

static kiln_status capture_end(device *self, kiln_stream stream, kiln_graph *graph) {
    RETURN_WITHIN(self, STREAM_WORK, instantiate(stream, (CUgraphExec *)graph));
}

static kiln_status graph_launch(device *self, kiln_graph graph, kiln_stream stream) {
    RETURN_WITHIN(self, STREAM_WORK, DRIVER(cuGraphLaunch, graph, stream));
}

static kiln_status graph_free(device *self, kiln_graph graph) {
    RETURN_WITHIN(self, SETUP_WORK, DRIVER(cuGraphExecDestroy, graph));
}

/* In a forked child only the host memory goes: the driver's state is the parent's. */
static kiln_status close_device(device *self) {
    cuda_device *gpu = (cuda_device *)self;
    visit stay = {0};
    const bool held = gpu->context && !driver.forked;
    kiln_status status = held ? enter(self, SETUP_WORK, &stay) : KILN_OK;
    const bool inside = held && status == KILN_OK;
    if (inside) status = driver_status("cuCtxSynchronize", driver.cuCtxSynchronize());
    for (module *loaded = atomic_load(&gpu->modules), *next; loaded; loaded = next) {
        next = loaded->next;
        if (inside) status = UNDO(status, cuModuleUnload, loaded->handle);
        free(loaded);
    }
    if (inside) status = scratch_close(&gpu->scratch, status);
    if (inside && self->fault) status = UNDO(status, cuMemFreeHost, self->fault);
    if (inside) status = leave(&stay, status);
    if (held) status = UNDO(status, cuDevicePrimaryCtxRelease, gpu->handle);
    free(gpu);
    return status;
}

static const device_ops cuda_ops = {
    close_device,
    check,
    load,
    launch_plan,
    synchronize,
    alloc,
    free_memory,
    copy,
    fill,
    stream_create,
    stream_free,
    stream_wait,
    event_create,
    event_free,
    event_record,
    event_elapsed,
    capture_begin,
    capture_end,
    graph_launch,
    graph_free,
    largest_cluster,
    is_capturing,
    reserve_scratch,
};

static kiln_status make_resources(cuda_device *gpu) {
    void *record = NULL;
    TRY(DRIVER(cuMemHostAlloc, &record, sizeof(fault_record), CU_MEMHOSTALLOC_DEVICEMAP));
    gpu->base.fault = memset(record, 0, sizeof(fault_record));
    TRY(DRIVER(cuMemHostGetDevicePointer, &gpu->fault, record, 0));
    return scratch_open(&gpu->scratch, gpu->handle);
}

static kiln_status start(cuda_device *gpu, int index) {
    device *self = &gpu->base;
    kiln_gpu_info info = {0};
    TRY(driver_describe_gpu(index, &gpu->handle, &info));
    if (arch_parse(info.arch, &self->target.arch) != KILN_OK)
        return FAIL(KILN_ERROR_NO_DEVICE, "%s: %s", info.name, kiln_last_error());
    snprintf(self->label, sizeof self->label, "cuda:%d", index);
    snprintf(self->name, sizeof self->name, "%s", info.name);
    self->target.sm_count = (int)info.multiprocessors;
    self->target.gpu = self->name;
    self->driver_version = driver.version;
    self->l2_bytes = info.l2_bytes;
    int shared_limit = 0;
    TRY(DRIVER(cuDeviceGetAttribute, &shared_limit,
               CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, gpu->handle));
    self->shared_limit = (uint32_t)shared_limit;
    TRY(DRIVER(cuDevicePrimaryCtxRetain, &gpu->context, gpu->handle));
    RETURN_WITHIN(self, SETUP_WORK, make_resources(gpu));
}

kiln_status cuda_open(int index, device **opened) {
    cuda_device *gpu = calloc(1, sizeof *gpu);
    if (!gpu) return FAIL_MEMORY();
    gpu->base.ops = &cuda_ops;
    const kiln_status status = start(gpu, index);
    if (status == KILN_OK)
        *opened = &gpu->base;
    else
        KEEPING_ERROR(close_device(&gpu->base));
    return status;
}
