#include "cases.h"

#include <stddef.h>

#define IN(dtype, fields) "{'dtypes': ['" dtype "'], " fields "}"
#define ON(kernel) "'tile': {'kernel': '" kernel "'}"
#define X(shape) "{'shapes': {'x': " shape "}}"

static const kernel_case cases[] = {
    {"top_k: 8, the least", "top_k", IN("f32", "'k': 8, 'largest': false"), NULL, NULL},
    {"top_k: 50", "top_k", IN("bf16", "'k': 50"), NULL, NULL},
    {"top_k: more than a block has threads", "top_k", IN("i64", "'k': 300, " ON("select")), NULL,
     NULL},
    {"top_k: past what a block selects", "top_k", IN("f32", "'k': 1025"), X("[2, 5000]"), "radix"},
    {"top_k: the leading axis, in fp8", "top_k", IN("f8_e4m3", "'k': 3, 'axis': 0"), NULL, NULL},
    {"top_k: selected from short rows", "top_k", IN("f16", "'k': 31, " ON("select")), NULL, NULL},
    {"top_k: several rows to a warp", "top_k", IN("f32", "'k': 8"), X("[530, 40]"), "warp"},
    {"top_k: a warp for each of a few rows", "top_k", IN("f32", "'k': 8"), X("[11, 256]"), "warp"},
    {"top_k: splits shorter than k", "top_k", IN("f32", "'k': 700, 'tile': {'splits': 3}"),
     X("[2, 8200]"), "select"},
    {"top_k: all ties", "top_k", IN("f32", "'k': 1024, " ON("select")),
     "{'shapes': {'x': [1, 30000]}, 'values': {'x': 1}}", "select"},
    {"sort: descending, along a middle axis", "sort", IN("f64", "'descending': true, 'axis': 1"),
     NULL, NULL},
    {"sort: a bitonic network over whole blocks", "sort", IN("f16", ON("bitonic")), X("[3, 1500]"),
     "bitonic"},
    {"sort: one digit, over several blocks", "sort", IN("f8_e5m2", "'descending': true"),
     X("[3, 9000]"), "radix"},
    {"top_k: general", "top_k", IN("bf16", "'k': 7, " ON("general")), NULL, NULL},
    {"sort: general", "sort", IN("u32", ON("general")), NULL, NULL},
    {"scatter_add: general, and quiet", "scatter_add",
     IN("bf16", "'out_of_range': 'zero', " ON("general")), NULL, NULL},
    {"scatter_add: one id, into a transposed table", "scatter_add", NULL,
     "{'dtype': 'f16', 'shapes': {'ids': [], 'x': [3, 8], 'table': [5, 3, 8]}, 'strides': "
     "{'table': [8, 40, 1]}}",
     "radix"},
    {"scatter_add: a table of numbers", "scatter_add", NULL,
     "{'dtype': 'i32', 'shapes': {'ids': [5000], 'x': [5000], 'table': [1]}}", "radix"},
    {"scatter_add: unaligned rows of two axes", "scatter_add", NULL,
     "{'dtype': 'bf16', 'shapes': {'ids': [300], 'x': [300, 5, 7], 'table': [40, 5, 7]}, "
     "'strides': {'table': [45, 9, 1]}}",
     "radix"},
    {0},
};

const family_tests sorting_tests = {.cases = cases, .delegate = "top_k", .in_one_dtype = "s"};
