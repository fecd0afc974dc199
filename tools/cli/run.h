/* The call that kiln run builds: inputs.c and outputs.c fill it in, and run.c launches it. */
#pragma once

#include "cli.h"

/* Where a tensor lies: x.npy or model.safetensors:name. */
typedef struct location {
    const char *path;
    const char *tensor_name; /* NULL when none is given */
} location;

typedef struct operand {
    kiln_operand_info info;
    const char *typed;        /* what followed NAME=; else NULL */
    const named_shape *shape; /* from --shape; else NULL */
    location output;          /* from -o; else a NULL path */
    kiln_file *file;          /* that `host` may point into */
    kiln_tensor host;         /* contiguous; KILN_NO_DTYPE while the call leaves it out */
    kiln_tensor device;
    double scalar;
} operand;

typedef struct call {
    const request *asked;
    kiln_context *context;
    kiln_op *op;
    kiln_op_info info;
    operand *operands, *end;
    kiln_dtype dtype; /* of the operands that have none of their own */
} call;

static inline bool has_tensor(const operand *each) { return each->host.dtype != KILN_NO_DTYPE; }
static inline bool is_read(const operand *each) {
    return each->info.role == KILN_ROLE_INPUT || each->info.role == KILN_ROLE_IN_PLACE;
}
static inline bool is_written(const operand *each) {
    return each->info.role == KILN_ROLE_OUTPUT || each->info.role == KILN_ROLE_IN_PLACE;
}

/* ---- literal.c ------------------------------------------------------------------------------- */

/* Whether all of `text` is one number, as strtod reads it, or true or false. */
bool parse_number(const char *text, double *value);
/* A number or nested lists of them, as f64, or for `integers` exactly as i64. */
outcome parse_literal(const char *name, const char *text, bool integers, kiln_tensor *tensor);

/* ---- inputs.c -------------------------------------------------------------------------------- */

/* Gives each input its `host` tensor in a dtype that the op takes, and the call its dtype. */
outcome read_inputs(call *work);

/* ---- outputs.c ------------------------------------------------------------------------------- */

/* Splits at the colon of ".safetensors:", if there is one. */
location split_location(const char *text);
/* Finds what would stop the outputs from being written, before any work is spent on them. */
outcome check_destinations(call *work);
/* Writes the outputs that have a destination, and prints the others. */
outcome deliver_outputs(const call *work);
