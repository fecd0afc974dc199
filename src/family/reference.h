/* What the families' CPU references share. They are written apart from the templates, for
 * clarity and not for speed. */
#pragma once

#include "expr/evaluate.h"
#include "family/call.h"

/* The first id outside its table that a run met. */
typedef struct bad_id {
    bool found;
    int64_t id, rows;
} bad_id;

typedef struct reference_run {
    const call *call; /* on host memory */
    /* NULL, or for each output where another implementation put its element [0, ..., 0], under
     * the same strides. The reference then stores that one's bits wherever they are correct, so
     * that the two buffers are equal exactly when the whole result is. */
    const char *const *candidates;
    bad_id bad_id;
} reference_run;

estimate reference_load(const kiln_tensor *tensor, const char *at);
void reference_store(const reference_run *run, int output, char *at, estimate value);

/* Sets up the spec's expressions, with the scalars in place. Free `evaluator->values` after. */
kiln_status reference_evaluator(const reference_run *run, estimate variables[MAX_OPERANDS],
                                evaluation *evaluator);
/* Reads the inputs at an index of the outputs' shape, and writes each output's expression. */
void reference_evaluate_element(const reference_run *run, const evaluation *evaluator,
                                estimate *variables, const int64_t *index);
