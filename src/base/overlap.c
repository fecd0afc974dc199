#include "base/overlap.h"

enum { MAX_TERMS = 2 * KILN_MAX_RANK + 2, SEARCH_STEPS = 4096 };

/* Asks whether the sum of weight[i] * x[i], with each x[i] in 0..most[i], can equal a target. */
typedef struct equation {
    int count, steps;
    int64_t weight[MAX_TERMS], most[MAX_TERMS]; /* by falling weight */
    int64_t reach[MAX_TERMS + 1];               /* the largest sum of the terms from i on */
    int64_t divisor[MAX_TERMS + 1];             /* their greatest common divisor */
} equation;

static void add_term(equation *sum, int64_t weight, int64_t most) {
    if (weight == 0 || most == 0) return;
    for (int i = 0; i < sum->count; i++) {
        if (sum->weight[i] != weight) continue;
        sum->most[i] += most;
        return;
    }
    int at = sum->count++;
    for (; at > 0 && sum->weight[at - 1] < weight; at--) {
        sum->weight[at] = sum->weight[at - 1];
        sum->most[at] = sum->most[at - 1];
    }
    sum->weight[at] = weight;
    sum->most[at] = most;
}

static bool search(equation *sum, int term, int64_t target) {
    if (target < 0 || target > sum->reach[term]) return false;
    if (term == sum->count) return true;
    if (target % sum->divisor[term] != 0) return false;
    const int64_t weight = sum->weight[term];
    const int64_t least = divide_up(max_i64(target - sum->reach[term + 1], 0), weight);
    for (int64_t x = min_i64(target / weight, sum->most[term]); x >= least; x--) {
        if (sum->steps++ > SEARCH_STEPS) return false;
        if (search(sum, term + 1, target - x * weight)) return true;
    }
    return false;
}

static bool solvable(equation *sum, int64_t target) {
    sum->reach[sum->count] = sum->divisor[sum->count] = 0;
    for (int i = sum->count - 1; i >= 0; i--) {
        sum->reach[i] = sum->reach[i + 1] + sum->weight[i] * sum->most[i];
        sum->divisor[i] = common_divisor(sum->weight[i], sum->divisor[i + 1]);
    }
    return search(sum, 0, target);
}

static void add_bytes(equation *sum, const kiln_tensor *tensor) {
    const int64_t size = dtype_size(tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1)
            add_term(sum, abs_i64(tensor->strides[axis]) * size, tensor->shape[axis] - 1);
    add_term(sum, 1, size - 1);
}

bool tensors_overlap(const kiln_tensor *a, const tensor_extent *a_extent, const kiln_tensor *b,
                     const tensor_extent *b_extent) {
    const int64_t distance = (int64_t)((uintptr_t)b->data - (uintptr_t)a->data);
    if (tensors_lie_apart(a, a_extent, b, b_extent)) return false;
    /* Counting up from a's first byte and down from b's last, the two must meet. */
    equation sum = {0};
    add_bytes(&sum, a);
    add_bytes(&sum, b);
    return solvable(&sum, distance + b_extent->high - 1 - a_extent->low);
}

/* Whether a step forward along `first` can be undone by steps along the later axes. */
static bool step_can_cancel(const kiln_tensor *tensor, int first) {
    equation sum = {0};
    const int64_t stride = abs_i64(tensor->strides[first]);
    int64_t target = -stride;
    add_term(&sum, stride, tensor->shape[first] - 2);
    for (int axis = first + 1; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 1) continue;
        add_term(&sum, abs_i64(tensor->strides[axis]), 2 * (tensor->shape[axis] - 1));
        target += abs_i64(tensor->strides[axis]) * (tensor->shape[axis] - 1);
    }
    return solvable(&sum, target);
}

/* The usual case: each axis steps over all that the axes of smaller stride reach. */
static bool axes_nest(const kiln_tensor *tensor) {
    for (int axis = 0; axis < tensor->rank; axis++) {
        if (tensor->shape[axis] == 1) continue;
        const int64_t stride = abs_i64(tensor->strides[axis]);
        int64_t reach = 0;
        for (int other = 0; other < tensor->rank; other++)
            if (other != axis && tensor->shape[other] > 1 &&
                abs_i64(tensor->strides[other]) <= stride)
                reach += abs_i64(tensor->strides[other]) * (tensor->shape[other] - 1);
        if (reach >= stride) return false;
    }
    return true;
}

bool tensor_overlaps_itself(const kiln_tensor *tensor) {
    if (axes_nest(tensor)) return false;
    for (int axis = 0; axis < tensor->rank; axis++)
        if (tensor->shape[axis] > 1 && step_can_cancel(tensor, axis)) return true;
    return false;
}
