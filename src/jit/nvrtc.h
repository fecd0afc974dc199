/* NVRTC, opened on first need and kept for the life of the process. */
#pragma once

#include "base/text.h"
#include "jit/image.h"

/* The options that change the code, besides the architecture. They are part of a cache key. */
extern const char *const nvrtc_code_options[];

typedef struct nvrtc_facts {
    int version; /* 0 when it was not found */
    const char *path;
    const char *problem;
} nvrtc_facts;

/* On the first call, a library that suits `driver_version` (0: any) is tried first. */
const nvrtc_facts *nvrtc_open(int driver_version);

/* Needs nvrtc_open first. KILN_ERROR_NO_KERNEL when there is no NVRTC, or it is too old for `arch`
 * or this kernel. Unless `report` is NULL, it gets what ptxas says of registers and spills. */
kiln_status nvrtc_compile(const char *source, const char *name, int arch, bool specific,
                          kernel_image *image, text *report);

/* Why NVRTC cannot compile even an empty kernel, with its log; else NULL. The first tries that,
 * after nvrtc_open. The second only says what has been found:
 * every failed compile makes the trial. */
const char *nvrtc_examine(void);
const char *nvrtc_breakage(void);
