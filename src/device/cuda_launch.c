#include "device/cuda_launch.h"

#include "plan/tensor_map.h"

/* From this driver on, a captured graph keeps programmatic dependent launch. */
enum { PDL_DRIVER = 12030 };

_Static_assert(sizeof(CUtensorMap) == sizeof(TensorMap), "a kernel takes the driver's own map");

static kiln_status encode_map(const tensor_map *map, void *data, CUtensorMap *encoded) {
    static const CUtensorMapDataType types[] = {[TMA_U8] = CU_TENSOR_MAP_DATA_TYPE_UINT8,
                                                [TMA_U16] = CU_TENSOR_MAP_DATA_TYPE_UINT16,
                                                [TMA_U32] = CU_TENSOR_MAP_DATA_TYPE_UINT32,
                                                [TMA_U64] = CU_TENSOR_MAP_DATA_TYPE_UINT64,
                                                [TMA_TF32] = CU_TENSOR_MAP_DATA_TYPE_TFLOAT32};
    const CUtensorMapSwizzle swizzle = map->swizzle_bytes == 128  ? CU_TENSOR_MAP_SWIZZLE_128B
                                       : map->swizzle_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                       : map->swizzle_bytes == 32 ? CU_TENSOR_MAP_SWIZZLE_32B
                                                                  : CU_TENSOR_MAP_SWIZZLE_NONE;
    cuuint64_t extents[TMA_MAX_RANK], strides[TMA_MAX_RANK - 1];
    cuuint32_t box[TMA_MAX_RANK], steps[TMA_MAX_RANK];
    for (int axis = 0; axis < map->rank; axis++) {
        extents[axis] = (cuuint64_t)map->extents[axis];
        if (axis > 0) strides[axis - 1] = (cuuint64_t)map->strides[axis - 1];
        box[axis] = (cuuint32_t)map->box[axis];
        steps[axis] = 1;
    }
    if (map->im2col) {
        /* Innermost first, although cuda.h lists the corners as {D, H, W}. */
        int lower[TMA_MAX_RANK], upper[TMA_MAX_RANK];
        for (int d = 0; d < map->rank - 2; d++) {
            lower[d] = (int)map->walk.lower[d], upper[d] = (int)map->walk.upper[d];
            steps[d + 1] = (cuuint32_t)map->walk.steps[d];
        }
        return DRIVER(cuTensorMapEncodeIm2col, encoded, types[map->type], (cuuint32_t)map->rank,
                      data, extents, strides, lower, upper, (cuuint32_t)map->walk.channels,
                      (cuuint32_t)map->walk.pixels, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    }
    return DRIVER(cuTensorMapEncodeTiled, encoded, types[map->type], (cuuint32_t)map->rank, data,
                  extents, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                  CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
}

/* A plan's first launch encodes the map. Later ones only replace an address that has changed, in a
 * fifth of the time. The driver wants more alignment than a plan has, so it works on a copy. */
static kiln_status bind_map(plan *steps, int index, const bound_values *values) {
    binding *const place = &steps->maps[index];
    const uint64_t at = binding_value(place, values);
    if (place->encoded && steps->map_addresses[index] == at) return KILN_OK;
    void *const data = (void *)(uintptr_t)at;
    char *const stored = steps->parameters + place->at;
    _Alignas(128) CUtensorMap encoded;
    memcpy(&encoded, stored, sizeof encoded);
    if (place->encoded) {
        TRY(DRIVER(cuTensorMapReplaceAddress, &encoded, data));
    } else {
        tensor_map map;
        TRY(encode_map(memcpy(&map, stored, sizeof map), data, &encoded));
    }
    memcpy(stored, &encoded, sizeof encoded);
    place->encoded = true;
    steps->map_addresses[index] = at;
    return KILN_OK;
}

static CUlaunchConfig config_of(const step *each, CUstream stream) {
    return (CUlaunchConfig){.gridDimX = each->blocks,
                            .gridDimY = each->grid_yz.y,
                            .gridDimZ = each->grid_yz.z,
                            .blockDimX = extent_x(each->threads, each->block_yz),
                            .blockDimY = each->block_yz.y,
                            .blockDimZ = each->block_yz.z,
                            .sharedMemBytes = each->shared_bytes,
                            .hStream = stream};
}

/* The driver says only "invalid argument", or "too many resources". */
static void explain_refusal(const step *each, CUfunction function) {
    int threads = 0, dynamic_bytes = 0, static_bytes = 0;
    if (driver.cuFuncGetAttribute(&threads, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function) ||
        driver.cuFuncGetAttribute(&dynamic_bytes, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                  function) ||
        driver.cuFuncGetAttribute(&static_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function))
        return;
    if ((int)each->threads > threads)
        error_prefix(
            "the block has %u threads, and the kernel's registers or __launch_bounds__ allow %d: ",
            each->threads, threads);
    else if ((int)each->shared_bytes > dynamic_bytes)
        error_prefix("the launch asks for %u bytes of shared memory, and the kernel's %d static "
                     "bytes leave %d: ",
                     each->shared_bytes, static_bytes, dynamic_bytes);
}

static kiln_status launch_plain(const CUlaunchConfig *config, const step *each, CUfunction function,
                                char *values) {
    const parameter_part *array = each->kernel.parts;
    void *parameters[MAX_PLAIN_PARAMETERS];
    for (size_t i = 0; i < array->count; i++) parameters[i] = values + i * array->element_bytes;
    const kiln_status status = DRIVER(cuLaunchKernelEx, config, function, parameters, NULL);
    if (status != KILN_OK) explain_refusal(each, function);
    return status;
}

static kiln_status launch_step(plan *steps, const step *each, CUfunction function,
                               CUstream stream) {
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = config_of(each, stream);
    config.attrs = attributes;
    /* pdl_wait is empty in a kernel that was compiled for an older architecture. */
    if (each->kernel.strategy->pdl && arch_facts_of(each->kernel.arch)->pdl &&
        driver.version >= PDL_DRIVER)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                .value.programmaticStreamSerializationAllowed = 1};
    if (each->cluster > 1)
        attributes[config.numAttrs++] =
            (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                .value.clusterDim = {extent_x(each->cluster, each->cluster_yz),
                                                     each->cluster_yz.y, each->cluster_yz.z}};
    char *const first = steps->parameters + each->first_byte;
    if (each->kernel.strategy->is_plain_cuda) return launch_plain(&config, each, function, first);
    void *parameters[] = {first};
    return DRIVER(cuLaunchKernelEx, &config, function, parameters, NULL);
}

static kiln_status clear_outputs(const launch *work, CUstream stream) {
    for (uint32_t rest = work->plan->zeroed_outputs; rest; rest &= rest - 1) {
        const int index = __builtin_ctz(rest);
        TRY(DRIVER(cuMemsetD8Async, (uintptr_t)work->call->tensors[index]->data, 0,
                   (size_t)work->call->extents[index].high, stream));
    }
    return KILN_OK;
}

kiln_status cuda_launch(const launch *work, CUdeviceptr scratch, CUdeviceptr fault,
                        CUstream stream) {
    plan *steps = work->plan;
    const bound_values values = launch_bind(work, scratch, fault);
    for (int m = 0; m < steps->map_count; m++) TRY(bind_map(steps, m, &values));
    if (steps->zeroed_bytes) TRY(DRIVER(cuMemsetD8Async, scratch, 0, steps->zeroed_bytes, stream));
    TRY(clear_outputs(work, stream));
    for (int s = 0; s < steps->step_count; s++)
        TRY(launch_step(steps, &steps->steps[s], work->functions[s], stream));
    return KILN_OK;
}

kiln_status cuda_largest_cluster(const step *which, CUfunction function, CUstream stream,
                                 int *blocks) {
    const CUlaunchConfig config = config_of(which, stream);
    return DRIVER(cuOccupancyMaxPotentialClusterSize, blocks, function, &config);
}
