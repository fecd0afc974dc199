/* The operators and functions of the expression language: one row each. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum typing {
    TYPING_REAL,    /* converts its arguments to the arithmetic type */
    TYPING_SAME,    /* exact on integers when all its arguments are integers */
    TYPING_COMPARE, /* arguments as for TYPING_SAME; gives the integer 0 or 1 */
    TYPING_LOGIC,   /* each argument is a condition; gives the integer 0 or 1 */
    TYPING_SELECT,  /* a condition, then arguments as for TYPING_SAME */
    TYPING_ROW,     /* a real for a whole row, which the family works out */
} typing;

enum { MAX_ARITY = 3 };

/* To the arithmetic type. */
static inline double rounded(double value, bool single) { return single ? (float)value : value; }

/* How far a kernel's result may be from the exact one; all zero when it is correctly rounded. */
typedef struct accuracy {
    int ulps;          /* units in the last place of the result */
    int argument_ulps; /* as if each argument were off by this much, too */
    int subnormals;    /* multiples of the smallest number, where a factor underflows first */
    bool periodic;     /* the ends of a range of arguments do not bound the results */
    double turn;       /* where it has its least value, if not at 0 */
} accuracy;

typedef struct expr_function {
    const char *name;
    int arity;
    typing typing;
    const char *cuda;       /* a function of device/functions.cu, or a pattern with $0, $1, $2 */
    const char *cuda_whole; /* for integers, where that differs */
    /* The reference, before its one rounding. `single`: the arithmetic type is f32. */
    double (*real)(const double *x, bool single);
    int64_t (*whole)(const int64_t *x);
    accuracy accuracy;
} expr_function;

/* Ends with a NULL name. Operators go by their symbols, and unary minus by "-x". */
extern const expr_function expr_functions[];

const expr_function *expr_function_find(const char *name, size_t length);
