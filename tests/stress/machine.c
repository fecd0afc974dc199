#include "machine.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

kiln_context *context;
driver_state *fake;

void open_machine(int argc, char **argv) {
    const char *name = argc == 2 ? argv[1] : "";
    if (strcmp(name, "gpu") == 0) context = open_gpu_or_skip();
    if (strcmp(name, "cpu") == 0) context = open_context("cpu");
    if (strcmp(name, "fake") == 0) {
        void *library = dlopen("libcuda.so.1", RTLD_NOW);
        fake = library ? dlsym(library, "fake_driver") : NULL;
        if (fake && setenv("KILN_NVRTC", FAKE_NVRTC, 1) == 0) assert_ok(kiln_open(NULL, &context));
    }
    if (context) return;
    print_error("usage: %s gpu|cpu|fake; for the fake, use meson test\n", argv[0]);
    exit(EXIT_FAILURE);
}

kiln_tensor floats(void *data, int64_t rows, int64_t columns) {
    const int64_t shape[] = {rows, columns};
    const int rank = (rows > 0) + (columns > 0);
    kiln_tensor tensor = {0};
    kiln_tensor_init(&tensor, data, KILN_F32, rank, shape + 2 - rank);
    return tensor;
}
