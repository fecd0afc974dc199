#include "expr/function.h"

#include <math.h>
#include <string.h>

static bool holds(double condition) { return condition != 0 && !isnan(condition); }

static double fused(double a, double b, double c, bool single) {
    return single ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
}

static double greater_of(double a, double b) {
    if (isnan(a) || isnan(b)) return NAN;
    return a > b || (a == b && signbit(b)) ? a : b;
}

static double lesser_of(double a, double b) { return -greater_of(-a, -b); }

static double logistic(double x) { return x < 0 ? exp(x) / (1 + exp(x)) : 1 / (1 + exp(-x)); }

/* x times a weight that falls to 0 faster than x grows. */
static double gated(double x, double weight) { return x == -INFINITY ? -0.0 : x * weight; }

static double gelu_tanh(double x) {
    /* (1 + tanh(u)) / 2 is logistic(2u), which does not cancel. */
    return gated(x, logistic(2 * sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
}

static double floored_modulo(double a, double b) {
    const double rest = fmod(a, b);
    if (rest == 0) return copysign(0, b);
    return (rest < 0) != (b < 0) ? rest + b : rest;
}

static double log_add_exp(double a, double b) {
    if (isinf(a) && a == b) return a;
    return greater_of(a, b) + log1p(exp(-fabs(a - b)));
}

/* Measured from the nearer end. Where b - a overflows, the ends are weighted apart. */
static double interpolate(double a, double b, double weight, bool single) {
    if (weight == 0) return a;
    if (weight == 1) return b;
    const double span = rounded(b - a, single);
    if (!isfinite(span))
        return fused(weight, b, rounded(rounded(1 - weight, single) * a, single), single);
    if (weight < 0.5) return fused(weight, span, a, single);
    return fused(rounded(weight - 1, single), span, b, single);
}

static int64_t whole_maximum_of(int64_t a, int64_t b) { return a > b ? a : b; }
static int64_t whole_minimum_of(int64_t a, int64_t b) { return a < b ? a : b; }

#define REAL(name, formula)                                                                        \
    static double name(const double *x, bool single) {                                             \
        (void)single;                                                                              \
        return formula;                                                                            \
    }
#define WHOLE(name, formula)                                                                       \
    static int64_t name(const int64_t *x) { return (int64_t)(formula); }

/* clang-format off */
REAL(real_add, x[0] + x[1])                 WHOLE(whole_add, (uint64_t)x[0] + (uint64_t)x[1])
REAL(real_subtract, x[0] - x[1])            WHOLE(whole_subtract, (uint64_t)x[0] - (uint64_t)x[1])
REAL(real_multiply, x[0] * x[1])            WHOLE(whole_multiply, (uint64_t)x[0] * (uint64_t)x[1])
REAL(real_negate, -x[0])                    WHOLE(whole_negate, -(uint64_t)x[0])
REAL(real_equal, x[0] == x[1])              WHOLE(whole_equal, x[0] == x[1])
REAL(real_unequal, x[0] != x[1])            WHOLE(whole_unequal, x[0] != x[1])
REAL(real_less, x[0] < x[1])                WHOLE(whole_less, x[0] < x[1])
REAL(real_at_most, x[0] <= x[1])            WHOLE(whole_at_most, x[0] <= x[1])
REAL(real_greater, x[0] > x[1])             WHOLE(whole_greater, x[0] > x[1])
REAL(real_at_least, x[0] >= x[1])           WHOLE(whole_at_least, x[0] >= x[1])
REAL(real_and, holds(x[0]) && holds(x[1]))  WHOLE(whole_and, x[0] && x[1])
REAL(real_or, holds(x[0]) || holds(x[1]))   WHOLE(whole_or, x[0] || x[1])
REAL(real_not, !holds(x[0]))                WHOLE(whole_not, !x[0])
REAL(real_where, holds(x[0]) ? x[1] : x[2]) WHOLE(whole_where, x[0] ? x[1] : x[2])
REAL(real_maximum, greater_of(x[0], x[1]))  WHOLE(whole_maximum, whole_maximum_of(x[0], x[1]))
REAL(real_minimum, lesser_of(x[0], x[1]))   WHOLE(whole_minimum, whole_minimum_of(x[0], x[1]))
REAL(real_clamp, lesser_of(greater_of(x[0], x[1]), x[2]))
WHOLE(whole_clamp, whole_minimum_of(whole_maximum_of(x[0], x[1]), x[2]))
REAL(real_divide, x[0] / x[1])
REAL(real_abs, fabs(x[0]))
REAL(real_sign, isnan(x[0]) ? x[0] : (x[0] > 0) - (x[0] < 0))
REAL(real_sqrt, sqrt(x[0]))
REAL(real_rsqrt, 1 / sqrt(x[0]))
REAL(real_exp, exp(x[0]))
REAL(real_exp2, exp2(x[0]))
REAL(real_expm1, expm1(x[0]))
REAL(real_log, log(x[0]))
REAL(real_log2, log2(x[0]))
REAL(real_log1p, log1p(x[0]))
REAL(real_sin, sin(x[0]))
REAL(real_cos, cos(x[0]))
REAL(real_tan, tan(x[0]))
REAL(real_tanh, tanh(x[0]))
REAL(real_erf, erf(x[0]))
REAL(real_floor, floor(x[0]))
REAL(real_ceil, ceil(x[0]))
REAL(real_trunc, trunc(x[0]))
REAL(real_round, rint(x[0]))
REAL(real_isnan, isnan(x[0]) != 0)
REAL(real_isinf, isinf(x[0]) != 0)
REAL(real_relu, greater_of(x[0], 0))
REAL(real_sigmoid, logistic(x[0]))
REAL(real_silu, gated(x[0], logistic(x[0])))
REAL(real_softplus, log_add_exp(x[0], 0))
REAL(real_gelu, gated(x[0], erfc(-x[0] * M_SQRT1_2) / 2))
REAL(real_gelu_tanh, gelu_tanh(x[0]))
REAL(real_pow, pow(x[0], x[1]))
REAL(real_atan2, atan2(x[0], x[1]))
REAL(real_modulo, floored_modulo(x[0], x[1]))
REAL(real_hypot, hypot(x[0], x[1]))
REAL(real_logaddexp, log_add_exp(x[0], x[1]))
REAL(real_xlogy, x[0] == 0 ? 0 : x[0] * log(x[1]))
REAL(real_fma, fused(x[0], x[1], x[2], single))
REAL(real_lerp, interpolate(x[0], x[1], x[2], single))

/* The ulps are the bounds in CUDA's programming guide (the larger of f32's and f64's), summed
 * over a function's parts, plus one for the reference's own error. */
const expr_function expr_functions[] = {
    {"+",  2, TYPING_SAME,    "$0 + $1",  "i64(u64($0) + u64($1))", real_add, whole_add, {0}},
    {"-",  2, TYPING_SAME,    "$0 - $1",  "i64(u64($0) - u64($1))", real_subtract, whole_subtract,
     {0}},
    {"*",  2, TYPING_SAME,    "$0 * $1",  "i64(u64($0) * u64($1))", real_multiply, whole_multiply,
     {0}},
    {"-x", 1, TYPING_SAME,    "-$0",      "i64(0 - u64($0))", real_negate, whole_negate, {0}},
    {"/",  2, TYPING_REAL,    "$0 / $1",  NULL, real_divide,   NULL,           {0}},
    {"==", 2, TYPING_COMPARE, "$0 == $1", NULL, real_equal,    whole_equal,    {0}},
    {"!=", 2, TYPING_COMPARE, "$0 != $1", NULL, real_unequal,  whole_unequal,  {0}},
    {"<",  2, TYPING_COMPARE, "$0 < $1",  NULL, real_less,     whole_less,     {0}},
    {"<=", 2, TYPING_COMPARE, "$0 <= $1", NULL, real_at_most,  whole_at_most,  {0}},
    {">",  2, TYPING_COMPARE, "$0 > $1",  NULL, real_greater,  whole_greater,  {0}},
    {">=", 2, TYPING_COMPARE, "$0 >= $1", NULL, real_at_least, whole_at_least, {0}},
    {"&&", 2, TYPING_LOGIC,   "$0 && $1", NULL, real_and,      whole_and,      {0}},
    {"||", 2, TYPING_LOGIC,   "$0 || $1", NULL, real_or,       whole_or,       {0}},
    {"!",  1, TYPING_LOGIC,   "!$0",      NULL, real_not,      whole_not,      {0}},

    {"where",   3, TYPING_SELECT, "$0 ? $1 : $2", NULL, real_where,   whole_where,   {0}},
    {"maximum", 2, TYPING_SAME,   "maximum",      NULL, real_maximum, whole_maximum, {0}},
    {"minimum", 2, TYPING_SAME,   "minimum",      NULL, real_minimum, whole_minimum, {0}},
    {"clamp",   3, TYPING_SAME,   "clamp",        NULL, real_clamp,   whole_clamp,   {0}},

    {"abs",       1, TYPING_REAL, "fabs",        NULL, real_abs,       NULL, {0}},
    {"sign",      1, TYPING_REAL, "sign",        NULL, real_sign,      NULL, {0}},
    {"sqrt",      1, TYPING_REAL, "sqrt",        NULL, real_sqrt,      NULL, {0}},
    {"rsqrt",     1, TYPING_REAL, "rsqrt",       NULL, real_rsqrt,     NULL, {.ulps = 3}},
    {"exp",       1, TYPING_REAL, "exp",         NULL, real_exp,       NULL, {.ulps = 3}},
    {"exp2",      1, TYPING_REAL, "exp2",        NULL, real_exp2,      NULL, {.ulps = 3}},
    {"expm1",     1, TYPING_REAL, "expm1",       NULL, real_expm1,     NULL, {.ulps = 2}},
    {"log",       1, TYPING_REAL, "log",         NULL, real_log,       NULL, {.ulps = 2}},
    {"log2",      1, TYPING_REAL, "log2",        NULL, real_log2,      NULL, {.ulps = 2}},
    {"log1p",     1, TYPING_REAL, "log1p",       NULL, real_log1p,     NULL, {.ulps = 2, .turn = -1}},
    {"sin",       1, TYPING_REAL, "sin",         NULL, real_sin,       NULL, {3, 0, 0, true, 0}},
    {"cos",       1, TYPING_REAL, "cos",         NULL, real_cos,       NULL, {3, 0, 0, true, 0}},
    {"tan",       1, TYPING_REAL, "tan",         NULL, real_tan,       NULL, {5, 0, 0, true, 0}},
    {"tanh",      1, TYPING_REAL, "tanh",        NULL, real_tanh,      NULL, {.ulps = 3}},
    {"erf",       1, TYPING_REAL, "erf",         NULL, real_erf,       NULL, {.ulps = 3}},
    {"floor",     1, TYPING_REAL, "floor",       NULL, real_floor,     NULL, {0}},
    {"ceil",      1, TYPING_REAL, "ceil",        NULL, real_ceil,      NULL, {0}},
    {"trunc",     1, TYPING_REAL, "trunc",       NULL, real_trunc,     NULL, {0}},
    {"round",     1, TYPING_REAL, "rint",        NULL, real_round,     NULL, {0}},
    {"isnan",     1, TYPING_REAL, "is_nan",      NULL, real_isnan,     NULL, {0}},
    {"isinf",     1, TYPING_REAL, "is_infinite", NULL, real_isinf,     NULL, {0}},
    {"relu",      1, TYPING_REAL, "relu",        NULL, real_relu,      NULL, {0}},
    {"sigmoid",   1, TYPING_REAL, "sigmoid",     NULL, real_sigmoid,   NULL, {.ulps = 6}},
    {"silu",      1, TYPING_REAL, "silu",        NULL, real_silu,      NULL, {7, 0, 1024, false, -1.27846451}},
    {"softplus",  1, TYPING_REAL, "softplus",    NULL, real_softplus,  NULL, {.ulps = 5}},
    {"gelu",      1, TYPING_REAL, "gelu",        NULL, real_gelu,      NULL, {7, 2, 128, false, -0.75179153}},
    {"gelu_tanh", 1, TYPING_REAL, "gelu_tanh",   NULL, real_gelu_tanh, NULL, {7, 3, 128, false, -0.75246142}},
    {"pow",       2, TYPING_REAL, "pow",         NULL, real_pow,       NULL, {.ulps = 5}},
    {"atan2",     2, TYPING_REAL, "atan2",       NULL, real_atan2,     NULL, {.ulps = 4}},
    {"modulo",    2, TYPING_REAL, "modulo",      NULL, real_modulo,    NULL, {.periodic = true}},
    {"hypot",     2, TYPING_REAL, "hypot",       NULL, real_hypot,     NULL, {.ulps = 4}},
    {"logaddexp", 2, TYPING_REAL, "logaddexp",   NULL, real_logaddexp, NULL, {5, 4, 0, false, 0}},
    {"xlogy",     2, TYPING_REAL, "xlogy",       NULL, real_xlogy,     NULL, {.ulps = 3}},
    {"fma",       3, TYPING_REAL, "fma",         NULL, real_fma,       NULL, {0}},
    {"lerp",      3, TYPING_REAL, "lerp",        NULL, real_lerp,      NULL, {0}},

    {"row_sum",  1, TYPING_ROW, "SUM",  NULL, NULL, NULL, {0}},
    {"row_mean", 1, TYPING_ROW, "MEAN", NULL, NULL, NULL, {0}},
    {"row_max",  1, TYPING_ROW, "MAX",  NULL, NULL, NULL, {0}},
    {"row_min",  1, TYPING_ROW, "MIN",  NULL, NULL, NULL, {0}},
    {0},
};
/* clang-format on */

const expr_function *expr_function_find(const char *name, size_t length) {
    for (const expr_function *function = expr_functions; function->name; function++)
        if (strncmp(function->name, name, length) == 0 && function->name[length] == '\0')
            return function;
    return NULL;
}
