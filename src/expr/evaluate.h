/* Expressions on the CPU, for the reference. */
#pragma once

#include "expr/expr.h"

/* A value, and the range in which a correct kernel's may lie. */
typedef struct estimate {
    double real;
    int64_t whole; /* the value when `integer`; `real` is then its nearest double */
    bool integer;
    bool inexact; /* when false, only the value itself is correct */
    bool may_be_nan;
    double low, high; /* an empty range when only NaN is correct */
} estimate;

static inline estimate estimate_real(double value) { return (estimate){.real = value}; }
static inline estimate estimate_whole(int64_t value) {
    return (estimate){.real = (double)value, .whole = value, .integer = true};
}
/* Converted to the arithmetic type. */
estimate estimate_as_real(estimate value, bool single);

typedef struct evaluation {
    const expr_program *program;
    bool single;               /* the arithmetic type is f32 */
    bool ranges;               /* work out ranges too; else every estimate reads as exact */
    const estimate *variables; /* real ones already rounded to the arithmetic type */
    estimate *values;          /* the results, one a node; row calls' are given */
} evaluation;

void expr_evaluate(const evaluation *run);
