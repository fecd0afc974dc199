/* An NVRTC 12.0 that knows sm_75 to sm_90 and none of the newer options. Its "PTX" is the source
 * under a .target line, and it makes no cubin. With FAKE_NVRTC_BROKEN set, it acts as one does
 * whose builtins library is missing. */
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct _nvrtcProgram {
    char *source, *ptx;
    const char *log;
};

static const int archs[] = {75, 80, 86, 89, 90};

nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = 12;
    *minor = 0;
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    return result == NVRTC_ERROR_BUILTIN_OPERATION_FAILURE ? "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE"
                                                           : "NVRTC_ERROR unknown";
}

nvrtcResult nvrtcGetNumSupportedArchs(int *count) {
    *count = sizeof archs / sizeof *archs;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supported) {
    memcpy(supported, archs, sizeof archs);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *program, const char *source, const char *name,
                               int header_count, const char *const *headers,
                               const char *const *header_names) {
    (void)name, (void)header_count, (void)headers, (void)header_names;
    *program = malloc(sizeof **program);
    if (!*program) return NVRTC_ERROR_OUT_OF_MEMORY;
    **program = (struct _nvrtcProgram){strdup(source), NULL, ""};
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *program) {
    free((*program)->source);
    free((*program)->ptx);
    free(*program);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char *const *options) {
    static const char *const unknown[] = {"--minimal", "--no-cache", "--modify-stack-limit"};
    const char *target = "";
    for (int i = 0; i < count; i++) {
        for (size_t j = 0; j < sizeof unknown / sizeof *unknown; j++)
            if (strstr(options[i], unknown[j])) return NVRTC_ERROR_INVALID_OPTION;
        if (strstr(options[i], "=sm_")) target = strchr(options[i], '=') + 1;
    }
    if (getenv("FAKE_NVRTC_BROKEN")) {
        program->log = "nvrtc: error: failed to open libnvrtc-builtins.so.12.0.";
        return NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
    }
    return asprintf(&program->ptx, ".target %s\n%s", target, program->source) < 0
               ? NVRTC_ERROR_OUT_OF_MEMORY
               : NVRTC_SUCCESS;
}

static nvrtcResult give_size(const char *string, size_t *size) {
    *size = strlen(string) + 1;
    return NVRTC_SUCCESS;
}

static nvrtcResult give(const char *string, char *to) {
    memcpy(to, string, strlen(string) + 1);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t *size) {
    return give_size(program->log, size);
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char *log) { return give(program->log, log); }

nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t *size) {
    return give_size(program->ptx, size);
}

nvrtcResult nvrtcGetPTX(nvrtcProgram program, char *ptx) { return give(program->ptx, ptx); }

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t *size) {
    (void)program;
    *size = 0;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char *cubin) {
    (void)program, (void)cubin;
    return NVRTC_SUCCESS;
}
