/* kiln info: what this machine offers. What is missing is a finding, not a failure. */
#include "cli.h"

#include <inttypes.h>

typedef struct findings {
    kiln_system_info system;
    kiln_gpu_info *gpus;
    kiln_context_info caches;
} findings;

static void print_as_json(const findings *found) {
    const kiln_system_info *system = &found->system;
    cJSON *report = cJSON_CreateObject();
    cJSON_AddStringToObject(report, "version", kiln_version());
    cJSON *driver = cJSON_AddObjectToObject(report, "driver");
    add_string_or_null(driver, "version", version_text(system->driver_version));
    add_string_or_null(driver, "problem", system->driver_problem);
    cJSON *nvrtc = cJSON_AddObjectToObject(report, "nvrtc");
    add_string_or_null(nvrtc, "version", version_text(system->nvrtc_version));
    add_string_or_null(nvrtc, "path", system->nvrtc_path);
    add_string_or_null(nvrtc, "problem", system->nvrtc_problem);
    cJSON *gpus = cJSON_AddArrayToObject(report, "gpus");
    for (int64_t i = 0; i < system->gpu_count; i++) {
        const kiln_gpu_info *gpu = &found->gpus[i];
        cJSON *entry = add_object(gpus);
        cJSON_AddStringToObject(entry, "device", format_string("cuda:%" PRId64, i));
        cJSON_AddStringToObject(entry, "name", gpu->name);
        cJSON_AddStringToObject(entry, "arch", gpu->arch);
        cJSON_AddNumberToObject(entry, "multiprocessors", (double)gpu->multiprocessors);
        cJSON_AddNumberToObject(entry, "memory_bytes", (double)gpu->memory_bytes);
        cJSON_AddNumberToObject(entry, "l2_bytes", (double)gpu->l2_bytes);
    }
    add_string_or_null(report, "cache_dir", found->caches.cache_dir);
    add_string_or_null(report, "cache_path", found->caches.cache_path);
    print_json(report);
}

static void print_as_text(const findings *found) {
    const kiln_system_info *system = &found->system;
    printf("kiln    %s\n", kiln_version());
    if (system->driver_version)
        printf("driver  CUDA %s\n", version_text(system->driver_version));
    else
        puts("driver  none");
    if (system->driver_problem) printf("GPUs    none: %s\n", system->driver_problem);
    for (int64_t i = 0; i < system->gpu_count; i++) {
        const kiln_gpu_info *gpu = &found->gpus[i];
        printf("cuda:%-2" PRId64 " %s: %s, %" PRId64 " multiprocessors, %.1f GiB, %.0f MiB of L2\n",
               i, gpu->name, gpu->arch, gpu->multiprocessors, (double)gpu->memory_bytes / 0x1p30,
               (double)gpu->l2_bytes / 0x1p20);
    }
    if (system->nvrtc_problem)
        printf("NVRTC   none: %s\n", system->nvrtc_problem);
    else
        printf("NVRTC   %s, %s\n", version_text(system->nvrtc_version), system->nvrtc_path);
    printf("cache   %s\n", found->caches.cache_dir ? found->caches.cache_dir : "memory only");
    if (found->caches.cache_path) printf("        read-only: %s\n", found->caches.cache_path);
}

outcome command_info(const request *asked) {
    findings found = {.system.size = sizeof found.system};
    TRY(checked(kiln_system_describe(&found.system)));
    found.gpus = allocate((size_t)found.system.gpu_count, sizeof *found.gpus);
    for (int i = 0; i < found.system.gpu_count; i++) {
        found.gpus[i].size = sizeof found.gpus[i];
        TRY(checked(kiln_gpu_describe(i, &found.gpus[i])));
    }
    /* Every architecture has the same cache folders, and naming one opens no device. */
    kiln_context *context;
    TRY(checked(open_context(asked, DEFAULT_ARCH, &context)));
    found.caches = describe_context(context);
    if (asked->given[OPTION_JSON])
        print_as_json(&found);
    else
        print_as_text(&found);
    kiln_close(context);
    return DONE;
}
