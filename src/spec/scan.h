/* A strict pass over JSON text. cJSON builds the tree; this finds what cJSON does not keep: where
 * each value stands, and why a text is not JSON. */
#pragma once

#include "base/error.h"

enum { MAX_JSON_BYTES = 1 << 20, MAX_JSON_DEPTH = 32, MAX_JSON_KEYS = 256 };

/* Byte offsets. `key` equals `start` for a value that has no key. */
typedef struct json_range {
    uint32_t key, start, end;
} json_range;

/* Writes one range a value, parents before their members, unless `ranges` is NULL, and counts
 * them. `json` has a NUL at `length`. On failure, `*offset` is the byte at fault. */
kiln_status json_scan(const char *json, size_t length, json_range *ranges, size_t *count,
                      size_t *offset);

/* Where a string's decoded byte `index` was typed; `start` is the string's opening quote. */
size_t json_string_offset(const char *json, size_t start, size_t index);
