/* Looks tokens up in an embedding table and runs a fused spec on the rows: first on a stream, then
 * from a captured graph. It needs no CUDA header.
 *
 *     embed cuda scale_shift_clamp.json table.safetensors ids.npy bias.npy 19.6 OUT1 OUT2
 *
 * OUT1 and OUT2 are safetensors files that get the tensors "rows" and "out" of each run.
 */
#include <kiln/files.h>
#include <kiln/kiln.h>

#include <stdio.h>
#include <stdlib.h>

static kiln_context *kiln;
static kiln_stream stream;

static void check(kiln_status status) {
    if (status == KILN_OK) return;
    fprintf(stderr, "embed: %s\n", kiln_last_error());
    exit(EXIT_FAILURE);
}

/* A file's only tensor, on the device. */
static kiln_tensor upload(const char *path) {
    kiln_file *file;
    kiln_tensor host;
    check(kiln_file_open(path, &file));
    check(kiln_file_tensor(file, NULL, &host));
    kiln_tensor tensor = host;
    check(kiln_alloc(kiln, kiln_tensor_bytes(&host), &tensor.data));
    check(kiln_copy(kiln, tensor.data, host.data, kiln_tensor_bytes(&host), stream));
    check(kiln_synchronize(kiln, stream));
    kiln_file_close(file);
    return tensor;
}

static kiln_tensor allocate_output(const kiln_op *op, const kiln_arg *inputs, size_t count) {
    kiln_tensor tensor;
    check(kiln_infer(op, inputs, count, "out", &tensor));
    check(kiln_alloc(kiln, kiln_tensor_bytes(&tensor), &tensor.data));
    return tensor;
}

static kiln_tensor download(const kiln_tensor *tensor) {
    kiln_tensor host = *tensor;
    const size_t bytes = kiln_tensor_bytes(tensor);
    host.data = malloc(bytes ? bytes : 1);
    if (!host.data) abort();
    check(kiln_copy(kiln, host.data, tensor->data, bytes, stream));
    check(kiln_synchronize(kiln, stream)); /* also reports an id outside the table */
    return host;
}

static void save(const char *path, const kiln_tensor *rows, const kiln_tensor *out) {
    const kiln_tensor host[] = {download(rows), download(out)};
    const kiln_arg named[] = {KILN_TENSOR("rows", &host[0]), KILN_TENSOR("out", &host[1])};
    check(kiln_write_safetensors(path, named, 2));
    free(host[0].data);
    free(host[1].data);
}

static void print_kernels(const char *title, kiln_op *op, const kiln_arg *args, size_t count) {
    kiln_plan *plan;
    check(kiln_plan_create(op, args, count, &plan));
    for (size_t i = 0; i < kiln_plan_steps(plan); i++) {
        kiln_step_info step = {.size = sizeof step};
        check(kiln_plan_step(plan, i, &step));
        printf("%s: the %s kernel, %s\n", title, step.kernel, step.tile);
    }
    kiln_plan_free(plan);
}

int main(int argc, char **argv) {
    char *rest = NULL;
    const double scale = argc == 9 ? strtod(argv[6], &rest) : 0;
    if (!rest || rest == argv[6] || *rest) {
        fputs("usage: embed DEVICE SPEC TABLE IDS BIAS SCALE STREAM_OUT GRAPH_OUT\n", stderr);
        return 2;
    }
    /* strict: fail rather than run a general kernel in place of the fast one that was planned. */
    const kiln_options options = {.size = sizeof options, .device = argv[1], .strict = 1};
    kiln_op *embedding, *fused;
    check(kiln_open(&options, &kiln));
    check(kiln_stream_create(kiln, &stream));
    check(kiln_op_load(kiln, "embedding", NULL, &embedding));
    check(kiln_op_load(kiln, argv[2], NULL, &fused));

    kiln_tensor table = upload(argv[3]), ids = upload(argv[4]), bias = upload(argv[5]), rows, out;
    const kiln_arg lookup[] = {KILN_TENSOR("ids", &ids), KILN_TENSOR("table", &table),
                               KILN_TENSOR("out", &rows)};
    const kiln_arg finish[] = {KILN_TENSOR("x", &rows), KILN_TENSOR("bias", &bias),
                               KILN_SCALAR("scale", scale), KILN_TENSOR("out", &out)};
    rows = allocate_output(embedding, lookup, 2);
    out = allocate_output(fused, finish, 3);

    check(kiln_launch(embedding, lookup, 3, stream));
    check(kiln_launch(fused, finish, 4, stream));
    save(argv[7], &rows, &out);

    kiln_graph graph;
    check(kiln_capture_begin(kiln, stream));
    check(kiln_launch(embedding, lookup, 3, stream));
    check(kiln_launch(fused, finish, 4, stream));
    check(kiln_capture_end(kiln, stream, &graph));
    /* All ones is NaN, so whatever is saved next was written by the graph. */
    check(kiln_fill(kiln, rows.data, 0xff, kiln_tensor_bytes(&rows), stream));
    check(kiln_fill(kiln, out.data, 0xff, kiln_tensor_bytes(&out), stream));
    check(kiln_graph_launch(kiln, graph, stream));
    save(argv[8], &rows, &out);

    kiln_context_info info = {.size = sizeof info};
    check(kiln_context_describe(kiln, &info));
    printf("device: %s (%s)\n", info.device, info.device_name);
    if (info.arch) {
        print_kernels("embedding", embedding, lookup, 3);
        print_kernels("fused", fused, finish, 4);
    }

    void *memory[] = {table.data, ids.data, bias.data, rows.data, out.data};
    for (size_t i = 0; i < sizeof memory / sizeof *memory; i++) kiln_free(kiln, memory[i]);
    kiln_graph_free(kiln, graph);
    kiln_op_free(fused);
    kiln_op_free(embedding);
    kiln_stream_free(kiln, stream);
    kiln_close(kiln);
    return EXIT_SUCCESS;
}
