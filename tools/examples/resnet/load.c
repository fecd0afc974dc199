/* Reads transformers' ResNetForImageClassification, and folds each batch norm into its layer. */
#include "resnet.h"

#include <cJSON.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DEPTH = 1024, NAME_BYTES = 128 };
static const double norm_eps = 1e-5; /* PyTorch's default, which the configuration cannot change */

bool only_compiles(void) { return strncmp(counters().device, "sm_", 3) == 0; }

kiln_tensor to_device(kiln_tensor host, kiln_dtype dtype) {
    kiln_tensor placed;
    const int64_t *shape = host.shape;
    if (host.rank == 4) {
        placed = tensor_at(NULL, dtype, SHAPE(shape[0], shape[2], shape[3], shape[1]));
        placed = permute(placed, (int[]){0, 3, 1, 2});
    } else {
        placed = tensor_at(NULL, dtype, host.rank, shape);
    }
    if (only_compiles()) return placed;
    kiln_tensor staged = placed;
    staged.data = allocate(kiln_tensor_bytes(&placed), 1);
    check(kiln_tensor_convert(&host, &staged));
    check(kiln_alloc(kiln, kiln_tensor_bytes(&placed), &placed.data));
    upload(placed, staged.data);
    free(staged.data);
    return placed;
}

/* `length` is that of its first axis, or 0 for any. */
static kiln_tensor find(kiln_file *file, const char *prefix, const char *part, int rank,
                        int64_t length) {
    char name[2 * NAME_BYTES];
    kiln_tensor stored;
    snprintf(name, sizeof name, "%s.%s", prefix, part);
    check(kiln_file_tensor(file, name, &stored));
    if (!is_unquantized(stored.dtype)) quit("%s is not f16, bf16, f32 or f64", name);
    if (stored.rank != rank || kiln_tensor_count(&stored) == 0 ||
        (length && stored.shape[0] != length))
        quit("%s does not have the shape of a ResNet's", name);
    return stored;
}

/* gain * (conv(x) - mean) / sqrt(variance + eps) + bias is a convolution with a bias of its own. */
static layer load_layer(kiln_file *file, const char *prefix, int64_t size, kiln_dtype dtype) {
    enum { GAIN, BIAS, MEAN, VARIANCE, PARTS };
    static const char *const parts[PARTS] = {"normalization.weight", "normalization.bias",
                                             "normalization.running_mean",
                                             "normalization.running_var"};
    const kiln_tensor weight = converted(find(file, prefix, "convolution.weight", 4, 0), KILN_F64);
    if (weight.shape[2] != size || weight.shape[3] != size)
        quit("%s: want a filter of %d by %d", prefix, (int)size, (int)size);
    kiln_tensor norm[PARTS];
    for (int i = 0; i < PARTS; i++)
        norm[i] = converted(find(file, prefix, parts[i], 1, weight.shape[0]), KILN_F64);

    const double *gain = norm[GAIN].data, *mean = norm[MEAN].data, *variance = norm[VARIANCE].data;
    double *taps = weight.data, *bias = norm[BIAS].data;
    const int64_t filter = weight.shape[1] * size * size;
    for (int64_t out = 0; out < weight.shape[0]; out++) {
        const double scale = gain[out] / sqrt(variance[out] + norm_eps);
        for (int64_t i = 0; i < filter; i++) taps[out * filter + i] *= scale;
        bias[out] -= mean[out] * scale;
    }
    const layer folded = {to_device(weight, dtype), to_device(norm[BIAS], dtype)};
    free(weight.data);
    for (int i = 0; i < PARTS; i++) free(norm[i].data);
    return folded;
}

static block load_block(kiln_file *file, int stage, int index, bool halves, kiln_dtype dtype) {
    static const char *const parts[] = {"layer.0", "layer.1", "layer.2", "shortcut"};
    char names[4][NAME_BYTES];
    for (int i = 0; i < 4; i++)
        snprintf(names[i], NAME_BYTES, "resnet.encoder.stages.%d.layers.%d.%s", stage, index,
                 parts[i]);
    block loaded = {.halves = halves};
    loaded.reduce = load_layer(file, names[0], 1, dtype);
    loaded.middle = load_layer(file, names[1], 3, dtype);
    loaded.expand = load_layer(file, names[2], 1, dtype);
    loaded.has_shortcut = halves || loaded.reduce.weight.shape[1] != loaded.expand.weight.shape[0];
    if (loaded.has_shortcut) loaded.shortcut = load_layer(file, names[3], 1, dtype);
    return loaded;
}

/* A key that is absent has transformers' default, which is the one wanted. */
static void require_resnet(const cJSON *config) {
    static const char *const wanted[][2] = {
        {"model_type", "resnet"}, {"layer_type", "bottleneck"}, {"hidden_act", "relu"}};
    for (size_t i = 0; i < sizeof wanted / sizeof *wanted; i++) {
        const cJSON *given = field(config, wanted[i][0]);
        if (given && !(cJSON_IsString(given) && strcmp(given->valuestring, wanted[i][1]) == 0))
            quit("config.json: want \"%s\" for \"%s\"", wanted[i][1], wanted[i][0]);
    }
    if (is_set(config, "downsample_in_bottleneck"))
        quit("config.json: want false for \"downsample_in_bottleneck\"");
}

static int count_blocks(const cJSON *depths) {
    int count = 0;
    for (const cJSON *each = cJSON_IsArray(depths) ? depths->child : NULL; each;
         each = each->next) {
        if (!cJSON_IsNumber(each) || each->valuedouble != each->valueint || each->valueint < 1 ||
            each->valueint > MOST_DEPTH - count)
            return 0;
        count += each->valueint;
    }
    return count;
}

model load_model(const char *folder, const cJSON *config, kiln_dtype dtype) {
    require_resnet(config);
    const cJSON *depths = field(config, "depths");
    model m = {.block_count = count_blocks(depths)};
    if (m.block_count == 0)
        quit("config.json: want a list of counts for \"depths\", with a sum from 1 to %d",
             MOST_DEPTH);
    kiln_file *file;
    check(kiln_file_open(path_in(folder, "model.safetensors").text, &file));
    const kiln_tensor classes = find(file, "classifier.1", "weight", 2, 0);
    m.dtype = dtype ? dtype : classes.dtype;
    m.classifier.weight = to_device(classes, m.dtype);
    m.classifier.bias = to_device(find(file, "classifier.1", "bias", 1, classes.shape[0]), m.dtype);
    m.stem = load_layer(file, "resnet.embedder.embedder", 7, m.dtype);

    block *next = m.blocks = allocate((size_t)m.block_count, sizeof *m.blocks);
    int stage = 0;
    for (const cJSON *depth = depths->child; depth; depth = depth->next, stage++) {
        const bool halves = stage > 0 || is_set(config, "downsample_in_first_stage");
        for (int i = 0; i < depth->valueint; i++)
            *next++ = load_block(file, stage, i, halves && i == 0, m.dtype);
    }
    kiln_file_close(file);
    return m;
}
