/* A libcuda.so.1 that runs no kernel, and holds its caller to the real one's rules on contexts,
 * images, captures and forks. Device memory is host memory. */
#include "driver_state.h"

#include <elf.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

driver_state fake_driver = {.version = 13000,
                            .gpu_count = FAKE_GPUS,
                            .arch = 90,
                            .l2_bytes = 40 << 20,
                            .kernel_threads = 1024,
                            .failure = CUDA_ERROR_UNKNOWN};

enum { MAX_NODES = 64, MAX_MODULES = 16384, MAX_DEPTH = 8 };

struct CUctx_st {
    int device;
};
/* Never reused, so that a launch of an unloaded function can be seen. */
struct CUmod_st {
    CUcontext context; /* NULL once unloaded */
    int arch;
    char *image;
    size_t size;
    char entry[64];
    int shared_limit; /* of its function */
};
struct CUgraph_st {
    int count;
    bool broken;
    CUmodule modules[MAX_NODES];
    fake_launch launches[MAX_NODES];
};
struct CUstream_st {
    unsigned long long id;
    CUgraph capture;
};

static struct CUctx_st primary[FAKE_GPUS] = {{0}, {1}};
static struct CUmod_st modules[MAX_MODULES];
static atomic_int module_count;
static CUgraph global_capture;
static bool forked;
static _Thread_local CUcontext stack[MAX_DEPTH + 1];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode capture_mode;
static _Thread_local CUresult after_release; /* what a call that has released something returns */

static CUresult misuse(const char *what, CUresult result) {
    fake_driver.misuse = what;
    return result;
}

CUresult fake_call(const char *name, unsigned traits) {
    if (forked) return misuse("a call after fork", CUDA_ERROR_NOT_INITIALIZED);
    if ((traits & IN_CONTEXT) && !stack[depth]) return misuse(name, CUDA_ERROR_INVALID_CONTEXT);
    if ((traits & UNSAFE) && global_capture && capture_mode != CU_STREAM_CAPTURE_MODE_RELAXED) {
        global_capture->broken = true;
        return misuse(name, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    }
    if (traits & WAITS) fake_driver.waits++;
    after_release = CUDA_SUCCESS;
    if ((traits & RELEASES) && !fake_driver.releases_fail) return CUDA_SUCCESS;
    const bool due = ++fake_driver.calls == fake_driver.failing_call;
    const bool named = fake_driver.failing && strcmp(name, fake_driver.failing) == 0;
    if (!due && !named) return CUDA_SUCCESS;
    fake_driver.failed = name;
    after_release = fake_driver.failure;
    return traits & RELEASES ? CUDA_SUCCESS : fake_driver.failure;
}

#define ENTER(traits)                                                                              \
    do {                                                                                           \
        const CUresult entered = fake_call(__func__, traits);                                      \
        if (entered != CUDA_SUCCESS) return entered;                                               \
    } while (0)

static void *make_unset(size_t bytes) {
    void *object;
    if (posix_memalign(&object, 256, bytes) != 0) abort();
    fake_driver.objects++;
    return object;
}

static void *make(size_t bytes) { return memset(make_unset(bytes), 0, bytes); }

static CUresult release(void *object) {
    fake_driver.objects--;
    free(object);
    return after_release;
}

/* ---- Devices and contexts -------------------------------------------------------------------- */

static void note_fork(void) { forked = true; }

CUresult cuInit(unsigned flags) {
    ENTER(ANYWHERE);
    pthread_atfork(NULL, NULL, note_fork);
    return flags ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = fake_driver.version;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name) {
    *name = error == CUDA_ERROR_UNSUPPORTED_PTX_VERSION ? "CUDA_ERROR_UNSUPPORTED_PTX_VERSION"
            : error == CUDA_ERROR_OUT_OF_MEMORY         ? "CUDA_ERROR_OUT_OF_MEMORY"
                                                        : NULL;
    return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **meaning) {
    return cuGetErrorName(error, meaning);
}

CUresult cuDeviceGetCount(int *count) {
    ENTER(ANYWHERE);
    *count = fake_driver.gpu_count;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    ENTER(ANYWHERE);
    *device = ordinal;
    return ordinal < fake_driver.gpu_count ? CUDA_SUCCESS
                                           : misuse(__func__, CUDA_ERROR_INVALID_DEVICE);
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    ENTER(ANYWHERE);
    snprintf(name, (size_t)length, "Fake GPU %d", device);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) {
    ENTER(ANYWHERE);
    *bytes = (size_t)(80 + device) << 30;
    return CUDA_SUCCESS;
}

/* From the table of compute capabilities in CUDA's programming guide. */
static int shared_limit(void) {
    switch (fake_driver.arch) {
    case 75: return 64 << 10;
    case 80:
    case 87: return 163 << 10;
    case 86:
    case 89:
    case 120:
    case 121: return 99 << 10;
    default: return 227 << 10;
    }
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    ENTER(ANYWHERE);
    (void)device;
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = fake_driver.arch / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = fake_driver.arch % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = 108; break;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: *value = fake_driver.l2_bytes; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = shared_limit(); break;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: *value = !fake_driver.lacks_pools; break;
    default: *value = 1;
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    ENTER(ANYWHERE);
    fake_driver.objects++;
    *context = &primary[device];
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    ENTER(RELEASES);
    (void)device;
    return release(NULL);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    ENTER(ANYWHERE);
    *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    ENTER(ANYWHERE);
    if (depth == MAX_DEPTH) return misuse("pushes that are never popped", CUDA_ERROR_UNKNOWN);
    stack[++depth] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    ENTER(IN_CONTEXT | RELEASES);
    *context = stack[depth--];
    return after_release;
}

CUresult cuCtxSynchronize(void) { return fake_call(__func__, IN_CONTEXT | UNSAFE | WAITS); }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    ENTER(capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED ? RELEASES : ANYWHERE);
    const CUstreamCaptureMode before = capture_mode;
    capture_mode = *mode;
    *mode = before;
    return after_release;
}

/* ---- Modules and launches -------------------------------------------------------------------- */

static CUresult check_cubin(const Elf64_Ehdr *header, int *arch, size_t *size) {
    enum { SHIFTED_ABI = 8 }; /* from which the architecture is the flags' second byte */
    *arch = (int)(header->e_flags >> (header->e_ident[EI_ABIVERSION] >= SHIFTED_ABI ? 8 : 0) & 255);
    *size = header->e_shoff;
    if (*arch / 10 != fake_driver.arch / 10 || *arch > fake_driver.arch)
        return misuse("a cubin for another GPU", CUDA_ERROR_NO_BINARY_FOR_GPU);
    return fake_driver.refuses_cubins ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

static CUresult check_ptx(const char *ptx, int *arch, size_t *size) {
    const char *target = strstr(ptx, ".target sm_");
    if (!target) return misuse("an image that is neither cubin nor PTX", CUDA_ERROR_INVALID_IMAGE);
    char *suffix;
    *arch = (int)strtol(target + strlen(".target sm_"), &suffix, 10);
    *size = strlen(ptx);
    if (*suffix == 'a' ? *arch != fake_driver.arch : *arch > fake_driver.arch)
        return misuse("PTX for another GPU", CUDA_ERROR_NO_BINARY_FOR_GPU);
    return fake_driver.refuses_ptx ? CUDA_ERROR_UNSUPPORTED_PTX_VERSION : CUDA_SUCCESS;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    ENTER(IN_CONTEXT | UNSAFE);
    const bool cubin = memcmp(image, ELFMAG, SELFMAG) == 0;
    int arch;
    size_t size;
    const CUresult result =
        cubin ? check_cubin(image, &arch, &size) : check_ptx(image, &arch, &size);
    if (result != CUDA_SUCCESS) return result;
    const int index = module_count++;
    if (index >= MAX_MODULES) return CUDA_ERROR_OUT_OF_MEMORY;
    atomic_fetch_add(cubin ? &fake_driver.cubins_loaded : &fake_driver.ptx_loaded, 1);
    modules[index] =
        (struct CUmod_st){stack[depth], arch, memcpy(make(size), image, size), size, "", 48 << 10};
    *module = &modules[index];
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module) {
    ENTER(IN_CONTEXT | UNSAFE | RELEASES);
    if (module->context != stack[depth]) return misuse(__func__, CUDA_ERROR_INVALID_HANDLE);
    module->context = NULL;
    return release(module->image);
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    ENTER(IN_CONTEXT | UNSAFE);
    if (!memmem(module->image, module->size, name, strlen(name)))
        return misuse("a function that the module lacks", CUDA_ERROR_NOT_FOUND);
    snprintf(module->entry, sizeof module->entry, "%s", name);
    *function = (CUfunction)module;
    return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
    ENTER(IN_CONTEXT);
    switch (attribute) {
    case CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES: *value = fake_driver.static_shared_bytes; break;
    case CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK: *value = fake_driver.kernel_threads; break;
    default: *value = ((CUmodule)function)->shared_limit;
    }
    return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    ENTER(IN_CONTEXT);
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return CUDA_SUCCESS;
    if (value + fake_driver.static_shared_bytes > shared_limit())
        return misuse("more shared memory than the GPU has", CUDA_ERROR_INVALID_VALUE);
    ((CUmodule)function)->shared_limit = value;
    return CUDA_SUCCESS;
}

static int largest_cluster(CUstream stream) {
    const bool narrow = fake_driver.largest_cluster &&
                        (!fake_driver.narrow_stream || stream == fake_driver.narrow_stream);
    return fake_driver.arch < 90 ? 1 : narrow ? fake_driver.largest_cluster : 8;
}

CUresult cuOccupancyMaxPotentialClusterSize(int *blocks, CUfunction function,
                                            const CUlaunchConfig *config) {
    ENTER(IN_CONTEXT);
    (void)function;
    *blocks = largest_cluster(config->hStream);
    return CUDA_SUCCESS;
}

/* The fake's map is the address, and then a mark by which it knows one that it has encoded. */
static const cuuint64_t map_mark = 0x70616d;

static CUresult encode_map(const char *name, CUtensorMap *map, cuuint32_t rank, void *address,
                           const cuuint64_t *extents, const cuuint64_t *strides,
                           const cuuint32_t *box) {
    bool valid = (uintptr_t)map % 64 == 0 && (uintptr_t)address % 16 == 0 && rank - 1 < 5;
    for (cuuint32_t axis = 0; valid && axis < rank; axis++)
        valid =
            extents[axis] > 0 && box[axis] - 1 < 256 && (axis == 0 || strides[axis - 1] % 16 == 0);
    if (!valid) return misuse(name, CUDA_ERROR_INVALID_VALUE);
    *map = (CUtensorMap){{(uintptr_t)address, map_mark}};
    fake_driver.maps_encoded++;
    return CUDA_SUCCESS;
}

CUresult cuTensorMapEncodeTiled(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                void *address, const cuuint64_t *extents, const cuuint64_t *strides,
                                const cuuint32_t *box, const cuuint32_t *steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    ENTER(IN_CONTEXT);
    (void)type, (void)steps, (void)interleave, (void)swizzle, (void)promotion, (void)fill;
    return encode_map(__func__, map, rank, address, extents, strides, box);
}

CUresult cuTensorMapEncodeIm2col(CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank,
                                 void *address, const cuuint64_t *extents,
                                 const cuuint64_t *strides, const int *lower, const int *upper,
                                 cuuint32_t channels, cuuint32_t pixels, const cuuint32_t *steps,
                                 CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                 CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    ENTER(IN_CONTEXT);
    (void)type, (void)interleave, (void)swizzle, (void)promotion, (void)fill;
    for (cuuint32_t d = 0; d + 2 < rank; d++)
        if ((int64_t)extents[d + 1] + upper[d] <= lower[d] || steps[d + 1] - 1 >= 8)
            return misuse(__func__, CUDA_ERROR_INVALID_VALUE);
    return encode_map(__func__, map, rank, address, extents, strides,
                      (const cuuint32_t[]){channels, pixels, 1, 1, 1});
}

CUresult cuTensorMapReplaceAddress(CUtensorMap *map, void *address) {
    ENTER(IN_CONTEXT);
    if (map->opaque[1] != map_mark || (uintptr_t)address % 16 != 0)
        return misuse(__func__, CUDA_ERROR_INVALID_VALUE);
    map->opaque[0] = (uintptr_t)address;
    return CUDA_SUCCESS;
}

static CUresult run(CUmodule module, const fake_launch *launch) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    if (module->context != stack[depth])
        return misuse("a function that is unloaded, or foreign", CUDA_ERROR_INVALID_HANDLE);
    pthread_mutex_lock(&lock);
    fake_driver.latest = *launch;
    pthread_mutex_unlock(&lock);
    fake_driver.launches++;
    return CUDA_SUCCESS;
}

/* Attributes that it does not know are accepted. */
CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
    ENTER(IN_CONTEXT);
    const unsigned threads = config->blockDimX * config->blockDimY * config->blockDimZ;
    if (extra || threads == 0 || threads > 1024 || config->gridDimX == 0 ||
        config->gridDimX > INT32_MAX || config->gridDimY - 1 >= 65535 ||
        config->gridDimZ - 1 >= 65535)
        return misuse("a launch past the limits", CUDA_ERROR_INVALID_VALUE);
    CUmodule module = (CUmodule)function;
    fake_launch launch = {.arch = module->arch,
                          .device = stack[depth]->device,
                          .stream = config->hStream,
                          .grid = {config->gridDimX, config->gridDimY, config->gridDimZ},
                          .block = {config->blockDimX, config->blockDimY, config->blockDimZ},
                          .cluster = 1,
                          .shared_bytes = config->sharedMemBytes};
    memcpy(launch.kernel, module->entry, sizeof launch.kernel);
    memcpy(launch.words, parameters[0], sizeof launch.words);
    for (int i = 0; i < fake_driver.parameter_count; i++)
        memcpy(&launch.words[i], parameters[i], sizeof *launch.words);
    for (const CUlaunchAttribute *each = config->attrs; each < config->attrs + config->numAttrs;
         each++) {
        if (each->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
            launch.pdl = each->value.programmaticStreamSerializationAllowed;
        if (each->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
            launch.cluster =
                each->value.clusterDim.x * each->value.clusterDim.y * each->value.clusterDim.z;
    }
    if ((int)threads > fake_driver.kernel_threads) return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    if ((int)launch.shared_bytes > module->shared_limit)
        return misuse("more shared memory than the function may have", CUDA_ERROR_INVALID_VALUE);
    if ((int)launch.cluster > largest_cluster(config->hStream))
        return misuse("a cluster that the stream cannot run", CUDA_ERROR_INVALID_CLUSTER_SIZE);
    CUgraph graph = config->hStream ? config->hStream->capture : NULL;
    if (!graph) return run(module, &launch);
    if (graph->count == MAX_NODES) return CUDA_ERROR_OUT_OF_MEMORY;
    graph->modules[graph->count] = module;
    graph->launches[graph->count++] = launch;
    return CUDA_SUCCESS;
}

/* ---- Memory ---------------------------------------------------------------------------------- */

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes) {
    ENTER(IN_CONTEXT | UNSAFE);
    if (bytes == 0) return misuse(__func__, CUDA_ERROR_INVALID_VALUE);
    if (bytes > 1 << 30) return CUDA_ERROR_OUT_OF_MEMORY;
    *pointer = (uintptr_t)make(bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr pointer) {
    ENTER(IN_CONTEXT | UNSAFE | WAITS | RELEASES);
    return release((void *)(uintptr_t)pointer);
}

CUresult cuMemHostAlloc(void **pointer, size_t bytes, unsigned flags) {
    ENTER(IN_CONTEXT | UNSAFE);
    (void)flags;
    *pointer = memset(make(bytes), 0xa5, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *mapped, void *pointer, unsigned flags) {
    ENTER(IN_CONTEXT);
    *mapped = (uintptr_t)pointer;
    return flags ? misuse(__func__, CUDA_ERROR_INVALID_VALUE) : CUDA_SUCCESS;
}

CUresult cuMemFreeHost(void *pointer) {
    ENTER(IN_CONTEXT | UNSAFE | RELEASES);
    return release(pointer);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    ENTER(IN_CONTEXT);
    (void)stream;
    memcpy((void *)(uintptr_t)to, (const void *)(uintptr_t)from, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t bytes, CUstream stream) {
    ENTER(IN_CONTEXT);
    (void)stream;
    memset((void *)(uintptr_t)to, byte, bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties) {
    ENTER(IN_CONTEXT | UNSAFE);
    if (fake_driver.lacks_pools || properties->location.id != stack[depth]->device)
        return misuse(__func__, CUDA_ERROR_NOT_SUPPORTED);
    *pool = make(1);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool) {
    ENTER(RELEASES);
    return release(pool);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t bytes, CUmemoryPool pool,
                                 CUstream stream) {
    ENTER(stream && stream->capture ? IN_CONTEXT : IN_CONTEXT | UNSAFE);
    if (!pool) return misuse(__func__, CUDA_ERROR_INVALID_VALUE);
    fake_driver.scratch_allocations++;
    *pointer = (uintptr_t)make_unset(bytes);
    return CUDA_SUCCESS;
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream) {
    ENTER(IN_CONTEXT | RELEASES | (stream && stream->capture ? 0 : UNSAFE));
    return release((void *)(uintptr_t)pointer);
}

/* ---- Streams, events and graphs -------------------------------------------------------------- */

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    ENTER(IN_CONTEXT);
    (void)flags;
    static atomic_ullong made;
    *stream = make(sizeof **stream);
    (*stream)->id = ++made;
    return CUDA_SUCCESS;
}

CUresult cuStreamGetId(CUstream stream, unsigned long long *id) {
    ENTER(IN_CONTEXT);
    if (stream && stream->capture) return misuse(__func__, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    *id = stream ? stream->id : 0;
    return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus *status) {
    ENTER(IN_CONTEXT);
    *status =
        stream && stream->capture ? CU_STREAM_CAPTURE_STATUS_ACTIVE : CU_STREAM_CAPTURE_STATUS_NONE;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    ENTER(IN_CONTEXT | RELEASES);
    if (stream->capture) release(stream->capture);
    return release(stream);
}

CUresult cuStreamSynchronize(CUstream stream) {
    ENTER(IN_CONTEXT | UNSAFE | WAITS);
    if (stream && stream->capture) return misuse(__func__, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    ENTER(IN_CONTEXT);
    (void)flags;
    *event = make(1);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    ENTER(IN_CONTEXT | RELEASES);
    return release(event);
}

CUresult cuEventSynchronize(CUevent event) {
    (void)event;
    return fake_call(__func__, IN_CONTEXT | UNSAFE | WAITS);
}

#undef cuEventElapsedTime /* newer headers choose a version that CUDA 12.0 lacks */
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end) {
    ENTER(IN_CONTEXT);
    *milliseconds = start == end ? 0 : 0.25F;
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    ENTER(IN_CONTEXT);
    if (!stream || stream->capture) return misuse(__func__, CUDA_ERROR_ILLEGAL_STATE);
    stream->capture = make(sizeof *stream->capture);
    if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL) global_capture = stream->capture;
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    ENTER(IN_CONTEXT);
    CUgraph captured = stream->capture;
    if (!captured) return CUDA_ERROR_ILLEGAL_STATE;
    if (global_capture == captured) global_capture = NULL;
    stream->capture = NULL;
    *graph = captured->broken ? NULL : captured;
    if (*graph) return CUDA_SUCCESS;
    release(captured);
    return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph,
                                     unsigned long long flags) {
    ENTER(IN_CONTEXT);
    (void)flags;
    *executable = memcpy(make(sizeof *graph), graph, sizeof *graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    ENTER(IN_CONTEXT);
    CUgraph graph = (CUgraph)executable;
    CUresult result = CUDA_SUCCESS;
    for (int i = 0; i < graph->count && result == CUDA_SUCCESS; i++) {
        graph->launches[i].stream = stream;
        result = run(graph->modules[i], &graph->launches[i]);
    }
    return result;
}

CUresult cuGraphDestroy(CUgraph graph) {
    ENTER(RELEASES);
    return release(graph);
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
    ENTER(RELEASES);
    return release(executable);
}
