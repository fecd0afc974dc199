/* What llama and resnet share. A failure ends the program, and memory lasts until then. */
#pragma once

#include <kiln/files.h>
#include <kiln/kiln.h>

#include <limits.h>
#include <stdbool.h>

#define SHAPE(...)                                                                                 \
    (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]) { __VA_ARGS__ }

/* ---- device.c ---- */

extern const char program_name[]; /* each example defines it */
extern kiln_context *kiln;
extern kiln_stream stream;

__attribute__((format(printf, 1, 2))) _Noreturn void quit(const char *format, ...);
void check(kiln_status status);
/* Reads the value of the option or argument `what`. */
int64_t whole_number(const char *what, const char *word, int64_t least, int64_t most);
/* Zeroed host memory. */
void *allocate(size_t count, size_t size);
void flush_output(void);

kiln_context_info counters(void);
/* A contiguous tensor over memory that is already there, or over none. */
kiln_tensor tensor_at(void *data, kiln_dtype dtype, int rank, const int64_t *shape);
kiln_tensor device_tensor(kiln_dtype dtype, int rank, const int64_t *shape);
kiln_tensor slice(kiln_tensor tensor, int axis, int64_t start, int64_t count);
kiln_tensor reshape(kiln_tensor tensor, int rank, const int64_t *shape);
kiln_tensor permute(kiln_tensor tensor, const int *axes);
/* A contiguous copy of a tensor in host memory. The caller frees its data. */
kiln_tensor converted(kiln_tensor from, kiln_dtype dtype);
/* Whether it is f16, bf16, f32 or f64. */
bool is_unquantized(kiln_dtype dtype);
/* These take contiguous tensors, and wait. */
void upload(kiln_tensor to, const void *from);
void download(void *to, kiln_tensor from);

/* ---- folder.c ---- */

typedef struct cJSON cJSON;

typedef struct file_path {
    char text[PATH_MAX];
} file_path;

file_path path_in(const char *folder, const char *name);
bool has_file(const char *folder, const char *name);
/* The file must hold an object, which the caller deletes. */
cJSON *read_json(const char *folder, const char *name);
/* NULL for a key that is absent or null. Of a repeated key, the last counts. */
const cJSON *field(const cJSON *object, const char *key);
/* False for a key that is absent, null, false, 0, {} or []. */
bool is_set(const cJSON *object, const char *key);
