/* What the libFuzzer targets share. tools/fuzz builds and runs them. */
#pragma once

#include "files/format.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define DEMAND(condition)                                                                          \
    do {                                                                                           \
        if (condition) break;                                                                      \
        fprintf(stderr, "%s:%d: not so: %s (%s)\n", __FILE__, __LINE__, #condition,                \
                kiln_last_error());                                                                \
        abort();                                                                                   \
    } while (0)

/* Whether the call succeeded. If not, it must have given this status and a new message. */
#define ACCEPTS(call, refusal) (error_set("%s", ""), accepted(call, refusal))

static inline bool accepted(kiln_status status, kiln_status refusal) {
    DEMAND(status == KILN_OK || (status == refusal && kiln_last_error()[0]));
    return status == KILN_OK;
}

/* With so many zeros after it and no more, so that a sanitizer sees a read past the end. */
static inline char *copy_input(const uint8_t *data, size_t size, size_t zeros) {
    char *copy = calloc(size + zeros ? size + zeros : 1, 1);
    DEMAND(copy);
    return memcpy(copy, data, size);
}

/* Reads every element of every tensor that the reader finds in a file's bytes. */
void read_every_tensor(format_reader *reader, const char *bytes, size_t length);
