/* A growing string whose allocation failure sticks, so that a caller checks once at the end. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

typedef struct text {
    char *data; /* NUL-terminated, or NULL while nothing has been added */
    size_t length, capacity;
    bool failed;
} text;

void text_add(text *out, const char *string);
void text_add_bytes(text *out, const void *bytes, size_t length);
PRINTF(2, 3) void text_format(text *out, const char *format, ...);
/* The shortest digits that read back as `value`, with a point whatever the locale. */
void text_add_number(text *out, double value, bool single_precision);
void text_free(text *out);

static inline const char *text_string(const text *in) { return in->data ? in->data : ""; }
static inline kiln_status text_status(const text *in) {
    return in->failed ? FAIL_MEMORY() : KILN_OK;
}

static inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/* strtod, with a point whatever the locale. */
double parse_number(const char *digits, char **end);

/* Finds the known name that a mistyped one most likely means: offer each, then read `best`. */
typedef struct suggestion {
    const char *typed, *best;
    size_t distance;
    /* For names of functions, where one more letter often means another function: asin, sin. */
    bool slips_only;
} suggestion;

void suggestion_offer(suggestion *guess, const char *known);
/* Appends `; did you mean "best"?` to the error message, if anything came near. */
bool suggestion_append(const suggestion *guess);
/* The same from a NULL-terminated list; when none is near, appends the list. */
void error_append_choices(const char *typed, const char *const *known);
/* The position of `name` in a NULL-terminated list, or -1. */
int name_index(const char *name, const char *const *names);

/* The length of the well-formed UTF-8 character at `at`, or 0. */
size_t utf8_length(const char *at);
