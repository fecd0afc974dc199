/* A compiled kernel. */
#pragma once

#include <stdlib.h>

typedef struct kernel_image {
    void *storage; /* the one allocation behind them all */
    const void *cubin;
    const char *ptx;
    const char *label; /* of one that came from a cache; else NULL */
    size_t cubin_size; /* 0: there is only PTX */
    size_t ptx_size;   /* with its NUL */
    int compiler;      /* NVRTC's version: 13000 for 13.0 */
} kernel_image;

static inline void image_free(kernel_image *image) {
    free(image->storage);
    *image = (kernel_image){0};
}

/* The two arguments for "%d.%d". */
#define VERSION_PARTS(version) (version) / 1000, (version) % 1000 / 10
