#include "device/driver.h"

#include "jit/image.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

enum { OLDEST_DRIVER = 12000 };

driver_api driver;
static char problem[512];

static void note_fork(void) { driver.forked = true; }

kiln_status driver_failure(const char *name, CUresult result) {
    const char *code = NULL, *meaning = NULL;
    driver.cuGetErrorName(result, &code);
    driver.cuGetErrorString(result, &meaning);
    error_set("%s failed: %s (%s)", name, code ? code : "an unknown error",
              meaning ? meaning : "the driver does not describe it");
    return result == CUDA_ERROR_OUT_OF_MEMORY ? KILN_ERROR_MEMORY : KILN_ERROR_DRIVER;
}

static kiln_status start_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) return FAIL(KILN_ERROR_NO_DEVICE, "the CUDA driver was not found: %s", dlerror());
    const char *missing = NULL;
#define RESOLVE(name, suffix)                                                                      \
    *(void **)&driver.name = dlsym(library, #name suffix);                                         \
    if (!driver.name) missing = #name suffix;
    DRIVER_FUNCTIONS(RESOLVE)
    if (driver.cuDriverGetVersion) driver.cuDriverGetVersion(&driver.version);
    if (driver.version > 0 && driver.version < OLDEST_DRIVER)
        return FAIL(KILN_ERROR_NO_DEVICE, "the driver is for CUDA %d.%d; kiln needs %d.%d or later",
                    VERSION_PARTS(driver.version), VERSION_PARTS(OLDEST_DRIVER));
    if (missing) return FAIL(KILN_ERROR_NO_DEVICE, "libcuda.so.1 has no %s", missing);

    const CUresult result = driver.cuInit(0);
    const kiln_status status = driver_status("cuInit", result);
    if (result == CUDA_ERROR_NOT_INITIALIZED)
        error_append("; this happens after a fork, when the parent had used the GPU");
    TRY(status);
    pthread_atfork(NULL, NULL, note_fork);
    TRY(DRIVER(cuDeviceGetCount, &driver.gpu_count));
    return driver.gpu_count > 0 ? KILN_OK : FAIL(KILN_ERROR_NO_DEVICE, "the driver sees no GPU");
}

static void open_once(void) {
    if (start_driver() != KILN_OK) snprintf(problem, sizeof problem, "%.500s", kiln_last_error());
}

const char *driver_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (driver.forked)
        return "the GPU cannot be used after fork in a child of a process that had opened it: "
               "fork first, or start the child with exec";
    pthread_once(&once, open_once);
    return problem[0] ? problem : NULL;
}

kiln_status driver_describe_gpu(int index, CUdevice *handle, kiln_gpu_info *info) {
    const char *reason = driver_open();
    if (reason) return FAIL(KILN_ERROR_NO_DEVICE, "%s", reason);
    if (index < 0 || index >= driver.gpu_count)
        return FAIL(KILN_ERROR_NO_DEVICE, "there is no cuda:%d: the driver sees %d GPU%s", index,
                    driver.gpu_count, driver.gpu_count == 1 ? "" : "s");
    static const CUdevice_attribute wanted[] = {
        CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE};
    int values[COUNT_OF(wanted)] = {0};
    size_t memory = 0;
    TRY(DRIVER(cuDeviceGet, handle, index));
    TRY(DRIVER(cuDeviceGetName, info->name, (int)sizeof info->name, *handle));
    TRY(DRIVER(cuDeviceTotalMem, &memory, *handle));
    for (size_t i = 0; i < COUNT_OF(wanted); i++)
        TRY(DRIVER(cuDeviceGetAttribute, &values[i], wanted[i], *handle));
    snprintf(info->arch, sizeof info->arch, "sm_%d", 10 * values[0] + values[1]);
    info->multiprocessors = values[2];
    info->l2_bytes = (uint64_t)values[3];
    info->memory_bytes = memory;
    return KILN_OK;
}
