#include "family/matmul/fusion.h"

#include <float.h>
#include <math.h>

static double epsilon_of(const call *bound) {
    return call_is_single(bound) ? FLT_EPSILON : DBL_EPSILON;
}

static double least_of(const call *bound) { return call_is_single(bound) ? FLT_MIN : DBL_MIN; }

static double value_at(const call *bound, int tensor, int rank, const int64_t *index) {
    const kiln_tensor *from = bound->tensors[tensor];
    return element_load(from->dtype, tensor_element(from, rank, index));
}

/* What an RMS norm multiplies by, and a kernel's relative error in it. */
typedef struct norm_factor {
    double value, error;
} norm_factor;

static norm_factor find_factor(const call *bound, long double squares, int64_t count) {
    const bool single = call_is_single(bound);
    const double eps = rounded(bound->scalars[bound->spec->tensor_count], single);
    const double mean = rounded((double)squares, single) / (double)count + eps;
    return (norm_factor){1 / sqrt(mean), (8 + sqrt((double)count) / 2) * epsilon_of(bound) +
                                             (mean > 0 ? least_of(bound) / mean : 0)};
}

/* How far from `value` anything from `low` to `high` may be, once all are rounded to the dtype. */
static double rounded_doubt(kiln_dtype dtype, double value, double low, double high) {
    const double own = dtype_round(dtype, value);
    const double below = dtype_round(dtype, low), above = dtype_round(dtype, high);
    if (isnan(own) || (below == own && above == own)) return 0;
    return isinf(own) ? INFINITY : fmax(own - below, above - own);
}

void normalize_row(const call *bound, int64_t k, double *row, double *doubts) {
    const kiln_dtype dtype = bound->tensors[A]->dtype;
    long double squares = 0;
    for (int64_t i = 0; i < k; i++) squares += (long double)row[i] * row[i];
    const norm_factor factor = find_factor(bound, squares, k);
    for (int64_t i = 0; i < k; i++) {
        const double weight = value_at(bound, matmul_of(bound->spec)->norm_weight, 1, &i);
        const double scaled = row[i] * factor.value, value = scaled * weight;
        const bool underflows = scaled != 0 && fabs(scaled) < least_of(bound);
        const double slack = (isfinite(value) ? factor.error * fabs(value) : 0) +
                             (underflows ? least_of(bound) * fabs(weight) : 0);
        row[i] = dtype_round(dtype, value);
        doubts[i] =
            isinf(slack) ? slack : rounded_doubt(dtype, value, value - slack, value + slack);
    }
}

static void widen(estimate *value, double slack) {
    if (slack == 0) return;
    if (!value->inexact) value->low = value->high = value->real;
    value->inexact = true;
    value->may_be_nan |= !isfinite(slack);
    value->low = isfinite(slack) ? value->low - slack : -INFINITY;
    value->high = isfinite(slack) ? value->high + slack : INFINITY;
}

void doubt_sum(estimate *sum, int64_t k, const double *doubts, const double *weights) {
    double slack = 0;
    for (int64_t i = 0; i < k; i++)
        if (doubts[i] != 0 && !isnan(weights[i])) slack += doubts[i] * fabs(weights[i]);
    widen(sum, slack);
}

/* ---- A head. From here on, a value's `high` holds how far off it may be. ---- */

static estimate as_stored(const call *bound, estimate value) {
    value = estimate_as_real(value, call_is_single(bound));
    const double doubt = value.may_be_nan ? INFINITY
                         : value.inexact
                             ? rounded_doubt(bound->dtype, value.real, value.low, value.high)
                             : 0;
    return (estimate){.real = dtype_round(bound->dtype, value.real), .high = doubt};
}

/* The root mean square moves by no more than that of the doubts. */
static void normalize_head(const call *bound, int64_t head, int64_t size, estimate *values) {
    long double squares = 0;
    double doubts = 0;
    for (const estimate *each = values; each < values + size; each++) {
        squares += (long double)each->real * each->real;
        doubts += each->high * each->high;
    }
    const norm_factor factor = find_factor(bound, squares, size);
    const double moved = doubts == 0 ? 0 : sqrt(doubts / (double)size) * factor.value;
    const double error = factor.error + (moved < 0.5 ? moved / (1 - moved) : INFINITY);
    for (int64_t i = 0; i < size; i++) {
        const double weight = value_at(bound, matmul_of(bound->spec)->rotary + HEAD_NORM_WEIGHT, 2,
                                       (int64_t[]){head, i});
        estimate *own = &values[i];
        const double doubt = own->high + (fabs(own->real) + own->high) * error;
        own->real *= factor.value * weight;
        own->high = isfinite(own->real) || isinf(doubts)
                        ? (doubt * factor.value + least_of(bound)) * fabs(weight)
                        : 0;
    }
}

/* x c + y s. A finite term that overflows may meet an infinite one of the other sign. */
static estimate combine(const call *bound, estimate x, double c, estimate y, double s) {
    estimate sum = estimate_real(x.real * c + y.real * s);
    const double terms[] = {fabs(x.real * c), fabs(y.real * s)};
    const double size = (isfinite(terms[0]) ? terms[0] : 0) + (isfinite(terms[1]) ? terms[1] : 0);
    const double doubt =
        (x.high == 0 ? 0 : x.high * fabs(c)) + (y.high == 0 ? 0 : y.high * fabs(s));
    if (isinf(rounded(size + doubt, call_is_single(bound))))
        widen(&sum, INFINITY);
    else
        widen(&sum, doubt + (isfinite(terms[0] + terms[1])
                                 ? 2 * epsilon_of(bound) * size + least_of(bound)
                                 : 0));
    return sum;
}

static void rotate_head(const call *bound, const int64_t *index, int64_t pairs, estimate *values) {
    const int rank = bound->tensors[A]->rank, rotary = matmul_of(bound->spec)->rotary;
    int64_t at[KILN_MAX_RANK];
    memcpy(at, index, sizeof at);
    for (int64_t i = 0; i < pairs; i++) {
        at[rank - 1] = i;
        const double c = value_at(bound, rotary + COS, rank, at);
        const double s = value_at(bound, rotary + SIN, rank, at);
        const estimate x = values[i], y = values[i + pairs];
        values[i] = combine(bound, x, c, y, -s);
        values[i + pairs] = combine(bound, y, c, x, s);
    }
}

void store_head(reference_run *run, const int64_t *index, int64_t head, estimate *values) {
    const call *bound = run->call;
    const matmul_settings *settings = matmul_of(bound->spec);
    const int out = bound->spec->input_count, rank = bound->tensors[out]->rank;
    const qkv_sizes sizes = qkv_sizes_of(bound);
    if (head < sizes.first_value) {
        for (int64_t i = 0; i < sizes.head_size; i++) values[i] = as_stored(bound, values[i]);
        if (settings->head_norm) normalize_head(bound, head, sizes.head_size, values);
        rotate_head(bound, index, sizes.head_size / 2, values);
    }

    const kiln_tensor *slots = bound->tensors[settings->rotary + SLOTS];
    const kiln_tensor *cache = bound->tensors[cache_index(bound->spec)];
    const int64_t slot = element_load_integer(slots->dtype, tensor_element(slots, rank - 1, index));
    const bool inside = slot >= 0 && slot < sizes.slots;
    if (!inside && slot != NO_SLOT) reference_report(run, FAULT_ID, slot, sizes.slots);
    int64_t at[KILN_MAX_RANK];
    memcpy(at, index, sizeof at);
    for (int64_t i = 0; i < sizes.head_size; i++) {
        at[rank - 1] = head * sizes.head_size + i;
        reference_store(run, out, tensor_element(bound->tensors[out], rank, at), values[i]);
        if (!inside || head < sizes.first_key) continue;
        const int64_t page_size = cache->shape[AXIS_PLACE], kv_heads = cache->shape[AXIS_HEAD];
        const int64_t kept = head - sizes.first_key;
        const int64_t place[] = {slot / page_size, slot % page_size, kept / kv_heads,
                                 kept % kv_heads, i};
        reference_store(run, cache_index(bound->spec), tensor_element(cache, CACHE_RANK, place),
                        values[i]);
    }
}
