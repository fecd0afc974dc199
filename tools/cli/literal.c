/* Tensors typed on the command line. Not through cJSON, whose doubles would round a large i64, and
 * which has no inf or nan. */
#include "run.h"

#include <ctype.h>
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SPACES " \t\r\n"

/* Returns where the number ends, or NULL. */
static const char *scan_number(const char *at, double *value) {
    static const char *const truths[] = {"false", "true"};
    for (size_t i = 0; i < COUNT_OF(truths); i++) {
        *value = (double)i;
        if (strncasecmp(at, truths[i], strlen(truths[i])) == 0) return at + strlen(truths[i]);
    }
    char *end;
    *value = strtod(at, &end);
    return end == at ? NULL : end;
}

bool parse_number(const char *text, double *value) {
    const char *end = scan_number(text, value);
    return end && !*end;
}

_Static_assert(LDBL_MANT_DIG >= 64, "a long double must hold every i64");

static long double read_rounded(const char *at, int direction) {
    const int usual = fegetround();
    fesetround(direction);
    const long double value = strtold(at, NULL);
    fesetround(usual);
    return value;
}

/* 1e3 and 2.0 are whole too. `nearest` is what scan_number gave, and serves for true and false. */
static bool read_whole(const char *at, double nearest, int64_t *integer) {
    const bool is_word = isalpha((unsigned char)*at);
    const long double below = is_word ? nearest : read_rounded(at, FE_DOWNWARD);
    const long double above = is_word ? nearest : read_rounded(at, FE_UPWARD);
    if (below != above || below != truncl(below) || below < -0x1p63L || below >= 0x1p63L)
        return false;
    *integer = (int64_t)below;
    return true;
}

typedef struct parser {
    const char *at;
    kiln_tensor tensor; /* an extent is -1 until the first list along that axis has ended */
    size_t count;
} parser;

/* Each of these returns what it wanted at `in->at`, or NULL when it got that. */

static const char *parse_element(parser *in) {
    double value;
    in->at += strspn(in->at, SPACES);
    const char *end = scan_number(in->at, &value);
    if (!end) return "a number";
    if (in->tensor.dtype == KILN_F64) {
        ((double *)in->tensor.data)[in->count++] = value;
    } else if (!read_whole(in->at, value, (int64_t *)in->tensor.data + in->count++)) {
        return "a whole number within i64";
    }
    in->at = end;
    return NULL;
}

static bool take(parser *in, char token) {
    in->at += strspn(in->at, SPACES);
    if (*in->at != token) return false;
    in->at++;
    return true;
}

static const char *parse_axis(parser *in, int axis) {
    if (axis == in->tensor.rank) return parse_element(in);
    if (!take(in, '[')) return "a list";
    int64_t length = 0;
    for (; !take(in, ']'); length++) {
        if (length > 0 && !take(in, ',')) return "a comma or a closing bracket";
        const char *wanted = parse_axis(in, axis + 1);
        if (wanted) return wanted;
    }
    int64_t *extent = &in->tensor.shape[axis];
    if (*extent < 0) *extent = length;
    if (*extent == length) return NULL;
    in->at--;
    return "lists of equal length";
}

outcome parse_literal(const char *name, const char *text, bool integers, kiln_tensor *tensor) {
    parser in = {.at = text, .tensor.dtype = integers ? KILN_I64 : KILN_F64};
    in.tensor.data = allocate(strlen(text), kiln_dtype_size(in.tensor.dtype));
    while (take(&in, '[')) {
        if (in.tensor.rank == KILN_MAX_RANK)
            return MISUSE("%s: lists nest deeper than the limit of %d", name, KILN_MAX_RANK);
        in.tensor.shape[in.tensor.rank++] = -1;
    }
    in.at = text;
    const char *wanted = parse_axis(&in, 0);
    if (!wanted && !take(&in, '\0')) wanted = "nothing more";
    if (wanted)
        return MISUSE("%s=%.60s: want %s, at character %td", name, text, wanted, in.at - text + 1);
    return checked(
        kiln_tensor_init(tensor, in.tensor.data, in.tensor.dtype, in.tensor.rank, in.tensor.shape));
}
