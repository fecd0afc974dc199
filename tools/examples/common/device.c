/* Shorthand for kiln's calls, given that any failure ends the program. */
#include "common.h"

#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

kiln_context *kiln;
kiln_stream stream;

void quit(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fprintf(stderr, "%s: ", program_name);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    va_end(values);
    exit(EXIT_FAILURE);
}

void check(kiln_status status) {
    if (status != KILN_OK) quit("%s", kiln_last_error());
}

int64_t whole_number(const char *what, const char *word, int64_t least, int64_t most) {
    char *rest;
    const int64_t value = strtoll(word, &rest, 10);
    if (rest == word || *rest || value < least || value > most)
        quit("%s %s: want a whole number from %" PRId64 " to %" PRId64, what, word, least, most);
    return value;
}

void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);
    if (!memory) quit("out of memory");
    return memory;
}

void flush_output(void) {
    if (fflush(stdout) != 0 || ferror(stdout)) quit("cannot write the output: %s", strerror(errno));
}

kiln_context_info counters(void) {
    kiln_context_info info = {.size = sizeof info};
    check(kiln_context_describe(kiln, &info));
    return info;
}

kiln_tensor tensor_at(void *data, kiln_dtype dtype, int rank, const int64_t *shape) {
    kiln_tensor tensor;
    check(kiln_tensor_init(&tensor, data, dtype, rank, shape));
    return tensor;
}

kiln_tensor device_tensor(kiln_dtype dtype, int rank, const int64_t *shape) {
    kiln_tensor tensor = tensor_at(NULL, dtype, rank, shape);
    check(kiln_alloc(kiln, kiln_tensor_bytes(&tensor), &tensor.data));
    return tensor;
}

kiln_tensor slice(kiln_tensor tensor, int axis, int64_t start, int64_t count) {
    check(kiln_tensor_slice(&tensor, axis, start, count, 1, &tensor));
    return tensor;
}

kiln_tensor reshape(kiln_tensor tensor, int rank, const int64_t *shape) {
    check(kiln_tensor_reshape(&tensor, rank, shape, &tensor));
    return tensor;
}

kiln_tensor permute(kiln_tensor tensor, const int *axes) {
    check(kiln_tensor_permute(&tensor, axes, &tensor));
    return tensor;
}

kiln_tensor converted(kiln_tensor from, kiln_dtype dtype) {
    kiln_tensor to = tensor_at(NULL, dtype, from.rank, from.shape);
    to.data = allocate(kiln_tensor_bytes(&to), 1);
    check(kiln_tensor_convert(&from, &to));
    return to;
}

bool is_unquantized(kiln_dtype dtype) {
    return kiln_dtype_is_floating(dtype) && kiln_dtype_size(dtype) > 1;
}

void upload(kiln_tensor to, const void *from) {
    check(kiln_copy(kiln, to.data, from, kiln_tensor_bytes(&to), stream));
    check(kiln_synchronize(kiln, stream));
}

void download(void *to, kiln_tensor from) {
    check(kiln_copy(kiln, to, from.data, kiln_tensor_bytes(&from), stream));
    check(kiln_synchronize(kiln, stream));
}
