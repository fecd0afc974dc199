/* Builds tensor files byte by byte, in a scratch folder that is the tests' current one. */
#pragma once

#include <kiln/files.h>

#include "base/file.h"
#include "base/tensor.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* A string literal's bytes, zeros included, as two arguments or fields. */
#define BYTES(literal) literal, sizeof(literal) - 1

/* cmocka's group set-up and tear-down. */
int enter_scratch(void **state);
int leave_scratch(void **state);

void save(const char *path, const void *bytes, size_t length);
text load(const char *path);

/* The header goes in as it is, with no padding. */
text npy_bytes(int version, const char *header, const void *data, size_t length);
text safetensors_bytes(const char *header, const void *data, size_t length);

/* Saves `content`, frees it, and opens the file. */
kiln_file *open_bytes(text content);
/* The same for a file that must be refused with a message that has `cause` in it. */
void assert_refused(text content, const char *cause);
/* Each shorter form of the file is refused, and no change of one byte harms the reader. */
void assert_damage_is_safe(text content);

void assert_message_has(const char *part);
/* That it is contiguous and aligned, of this dtype and shape ("[2, 3]"), and holds `values`. */
void assert_tensor(const kiln_tensor *tensor, kiln_dtype dtype, const char *shape,
                   const double *values);
