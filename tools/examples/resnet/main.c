/* Classifies a batch of images, and prints the best class of each. */
#include "resnet.h"

#include <cJSON.h>
#include <getopt.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

const char program_name[] = "resnet";

static const char usage[] =
    "usage: resnet [OPTION]... FOLDER IMAGES\n"
    "IMAGES is a .npy file of normalised pixels, [batch, channels, height, width].\n"
    "  --device D     cuda[:N] (the default) or cpu; sm_90, say, only fills the cache\n"
    "  --dtype T      f16, bf16 or f32 (that of the weights)\n"
    "  --logits FILE  save the logits as .npy\n"
    "  --repeat N     then time N more passes\n"
    "  --specs DIR    where the example's own specs are (" RESNET_SPECS ")\n";

static struct {
    const char *device, *logits, *specs;
    kiln_dtype dtype;
    int64_t repeats;
} asked = {.specs = RESNET_SPECS};

static bool read_options(int argc, char **argv) {
    static const struct option options[] = {
        {"device", required_argument, NULL, 'd'}, {"dtype", required_argument, NULL, 't'},
        {"logits", required_argument, NULL, 'l'}, {"repeat", required_argument, NULL, 'r'},
        {"specs", required_argument, NULL, 's'},  {0}};
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == '?') return false;
        if (option == 'd') asked.device = optarg;
        if (option == 't') check(kiln_dtype_parse(optarg, &asked.dtype));
        if (option == 'l') asked.logits = optarg;
        if (option == 'r') asked.repeats = whole_number("--repeat", optarg, 1, 1 << 24);
        if (option == 's') asked.specs = optarg;
    }
    return argc - optind == 2;
}

static kiln_tensor load_images(const char *path, kiln_dtype dtype) {
    kiln_file *file;
    kiln_tensor pixels;
    check(kiln_file_open(path, &file));
    check(kiln_file_tensor(file, NULL, &pixels));
    if (pixels.rank != 4 || !kiln_dtype_is_floating(pixels.dtype))
        quit("%s: want normalised pixels of a floating type, [batch, channels, height, width]",
             path);
    const kiln_tensor images = to_device(pixels, dtype);
    kiln_file_close(file);
    return images;
}

static void report(kiln_tensor logits, const cJSON *labels) {
    kiln_tensor host = logits;
    host.data = allocate(kiln_tensor_bytes(&logits), 1);
    download(host.data, logits);
    for (int64_t image = 0; image < host.shape[0]; image++) {
        const float *row = (const float *)host.data + image * host.shape[1];
        int64_t best = 0;
        for (int64_t i = 0; i < host.shape[1]; i++) {
            if (isnan(row[i]))
                quit("the logits of image %" PRId64
                     " are not numbers: a pixel or a weight is not, or the dtype overflows",
                     image);
            if (row[i] > row[best]) best = i;
        }
        char id[24];
        snprintf(id, sizeof id, "%" PRId64, best);
        const char *label = cJSON_GetStringValue(field(labels, id));
        printf("%s%s%s\n", id, label ? " " : "", label ? label : "");
    }
    flush_output();
    if (asked.logits) check(kiln_write_npy(asked.logits, &host));
    free(host.data);
}

static void time_passes(kiln_graph pass) {
    kiln_event start, end;
    double microseconds;
    check(kiln_event_create(kiln, &start));
    check(kiln_event_create(kiln, &end));
    check(kiln_event_record(kiln, start, stream));
    for (int64_t i = 0; i < asked.repeats; i++) check(kiln_graph_launch(kiln, pass, stream));
    check(kiln_event_record(kiln, end, stream));
    check(kiln_event_elapsed(kiln, start, end, &microseconds));
    fprintf(stderr, "%.1f microseconds a pass\n", microseconds / (double)asked.repeats);
    kiln_event_free(kiln, start);
    kiln_event_free(kiln, end);
}

static void classify(const model *m, kiln_tensor images, const cJSON *labels) {
    kiln_graph pass;
    check(kiln_capture_begin(kiln, stream));
    const kiln_tensor logits = forward(m, images);
    check(kiln_capture_end(kiln, stream, &pass));
    check(kiln_graph_launch(kiln, pass, stream));
    report(logits, labels);
    if (asked.repeats) time_passes(pass);
    kiln_graph_free(kiln, pass);
}

int main(int argc, char **argv) {
    if (!read_options(argc, argv)) {
        fputs(usage, stderr);
        return 2;
    }
    check(kiln_open(&(kiln_options){.size = sizeof(kiln_options), .device = asked.device}, &kiln));
    if (!only_compiles()) check(kiln_stream_create(kiln, &stream));
    load_ops(asked.specs);
    cJSON *config = read_json(argv[optind], "config.json");
    const model m = load_model(argv[optind], config, asked.dtype);
    const kiln_tensor images = load_images(argv[optind + 1], m.dtype);
    prepare(&m, images);
    if (!only_compiles()) classify(&m, images, field(config, "id2label"));

    const kiln_context_info info = counters();
    fprintf(stderr, "on %s; kernels compiled: %" PRIu64 "; fallbacks: %" PRIu64 "\n",
            info.device_name, info.compiles, info.fallbacks);
    cJSON_Delete(config);
    free(m.blocks);
    return EXIT_SUCCESS;
}
