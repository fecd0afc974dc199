#include "expr/evaluate.h"

#include <float.h>
#include <math.h>

estimate estimate_as_real(estimate value, bool single) {
    if (!value.integer) return value;
    value.integer = false;
    value.real = single ? (float)value.whole : (double)value.whole;
    value.low = rounded(value.low, single);
    value.high = rounded(value.high, single);
    return value;
}

static void include(estimate *range, double value) {
    range->may_be_nan |= isnan(value) != 0;
    range->low = fmin(range->low, value);
    range->high = fmax(range->high, value);
}

/* Zeros and infinities are taken as exact. */
static double margin(double value, int ulps, int subnormals, bool single) {
    if (value == 0 || !isfinite(value)) return 0;
    const double epsilon = single ? FLT_EPSILON : DBL_EPSILON;
    const double smallest = single ? FLT_TRUE_MIN : DBL_TRUE_MIN;
    return ulps * fmax(fabs(value) * epsilon, smallest) + subnormals * smallest;
}

typedef struct probes {
    int count;
    double at[7];
} probes;

/* The arguments at which a function's extremes over this one's range can lie. */
static probes probe(estimate argument, const accuracy *allowed, bool single) {
    const int ulps = allowed->argument_ulps;
    probes points = {1, {argument.real}};
    if (!argument.inexact && ulps == 0) return points;
    if (argument.may_be_nan) points.at[points.count++] = NAN;
    const double low = argument.inexact ? argument.low : argument.real;
    const double high = argument.inexact ? argument.high : argument.real;
    if (!(low <= high)) return points;
    points.at[points.count++] = low - margin(low, ulps, 0, single);
    points.at[points.count++] = high + margin(high, ulps, 0, single);
    if (argument.inexact && low <= 0 && high >= 0) {
        points.at[points.count++] = 0.0;
        points.at[points.count++] = -0.0;
    }
    if (low < allowed->turn && high > allowed->turn) points.at[points.count++] = allowed->turn;
    return points;
}

/* Whether a periodic function may turn or jump between the probes. */
static bool may_wrap(const expr_function *function, const estimate *arguments,
                     const estimate *result) {
    if (!arguments[0].inexact && !(function->arity == 2 && arguments[1].inexact)) return false;
    const double period = function->arity == 2 ? fabs(arguments[1].real) : 1;
    double drift = arguments[0].high - arguments[0].low;
    if (function->arity == 2)
        drift += (arguments[1].high - arguments[1].low) * fabs(arguments[0].real) / period;
    return !(drift <= period / 1024 && result->high - result->low <= period / 2);
}

static void find_range(const expr_function *function, const estimate *arguments, bool single,
                       estimate *result) {
    const accuracy *allowed = &function->accuracy;
    probes points[MAX_ARITY];
    int combinations = 1;
    for (int i = 0; i < function->arity; i++) {
        points[i] = probe(arguments[i], allowed, single);
        combinations *= points[i].count;
    }
    if (combinations == 1 && allowed->ulps == 0) return;

    estimate range = {.low = INFINITY, .high = -INFINITY};
    for (int combination = 0; combination < combinations; combination++) {
        double x[MAX_ARITY] = {0};
        for (int i = 0, rest = combination; i < function->arity; rest /= points[i++].count)
            x[i] = points[i].at[rest % points[i].count];
        const double value = function->real(x, single);
        const double slack = margin(value, allowed->ulps, allowed->subnormals, single);
        include(&range, value - slack);
        include(&range, value + slack);
    }
    if (allowed->periodic && may_wrap(function, arguments, &range)) {
        include(&range, -INFINITY);
        include(&range, INFINITY);
    }
    /* A range of one value stays exact, so that the sign of a zero is still checked. */
    if (range.low == range.high && !range.may_be_nan) return;
    result->inexact = true;
    result->may_be_nan = range.may_be_nan;
    result->low = result->integer ? range.low : rounded(range.low, single);
    result->high = result->integer ? range.high : rounded(range.high, single);
}

static estimate evaluate_call(const evaluation *run, const expr_node *call) {
    const expr_function *function = call->function;
    const bool on_integers = expr_works_on_integers(run->program, call);
    estimate arguments[MAX_ARITY] = {{0}};
    double real[MAX_ARITY] = {0};
    int64_t whole[MAX_ARITY] = {0};
    for (int i = 0; i < function->arity; i++) {
        arguments[i] = run->values[call->arguments[i]];
        if (!on_integers) arguments[i] = estimate_as_real(arguments[i], run->single);
        real[i] = arguments[i].real;
        whole[i] = expr_is_condition(call, i) ? real[i] < 0 || real[i] > 0 : arguments[i].whole;
    }
    estimate result;
    if (on_integers)
        result = estimate_whole(function->whole(whole));
    else if (call->integer)
        result = estimate_whole((int64_t)function->real(real, run->single));
    else
        result = estimate_real(rounded(function->real(real, run->single), run->single));
    if (run->ranges) find_range(function, arguments, run->single, &result);
    return result;
}

void expr_evaluate(const evaluation *run) {
    for (int i = 0; i < run->program->node_count; i++) {
        const expr_node *node = &run->program->nodes[i];
        if (expr_is_row_call(node)) continue;
        if (node->kind == NODE_CALL)
            run->values[i] = evaluate_call(run, node);
        else if (node->kind == NODE_VARIABLE)
            run->values[i] = run->variables[node->variable];
        else if (node->integer)
            run->values[i] = estimate_whole(node->whole);
        else
            run->values[i] = estimate_real(rounded(node->number, run->single));
    }
}
