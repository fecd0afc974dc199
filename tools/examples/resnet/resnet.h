/* A ResNet on kiln alone. A failure ends the program, and memory lasts until then. */
#pragma once

#include "../common/common.h"

/* ---- load.c ---- */

/* A convolution with its batch norm folded in, or the classifier. */
typedef struct layer {
    kiln_tensor weight, bias;
} layer;

typedef struct block {
    layer reduce, middle, expand, shortcut;
    bool halves; /* the image */
    bool has_shortcut;
} block;

typedef struct model {
    kiln_dtype dtype;
    layer stem, classifier;
    block *blocks;
    int block_count;
} model;

/* With KILN_NO_DTYPE, the weights keep their own type. */
model load_model(const char *folder, const cJSON *config, kiln_dtype dtype);
/* A copy on the device, with channels last if it has four axes. A context that only compiles gets
 * no data. */
kiln_tensor to_device(kiln_tensor host, kiln_dtype dtype);

/* The context is an architecture, and has no device. */
bool only_compiles(void);

/* ---- forward.c ---- */

void load_ops(const char *folder);
/* Gets each kernel that `forward` needs for such images, and allocates its memory. */
void prepare(const model *m, kiln_tensor images);
/* Queues the network, and gives where its logits will be. */
kiln_tensor forward(const model *m, kiln_tensor images);
