#include "cases.h"

#include <stddef.h>

#define IN(dtype, fields) "{'dtypes': ['" dtype "'], " fields "}"

static const kernel_case cases[] = {
    {"softmax: the leading axis", "softmax", IN("f32", "'axis': 0"), NULL, NULL},
    {"softmax: steps on the leading axis", "softmax_step", IN("bf16", "'axis': -2"), NULL, NULL},
    {"softmax: causal", "softmax", IN("f16", "'causal': true"), NULL, NULL},
    {"softmax: causal from the top left", "log_softmax", IN("f32", "'causal': 'top_left'"), NULL,
     NULL},
    {"softmax: the general kernel", "softmax", "{'tile': {'kernel': 'general'}}", NULL, NULL},
    {"softmax: the general kernel, causal", "log_softmax",
     IN("bf16", "'causal': true, 'tile': {'kernel': 'general'}"), NULL, NULL},
    {"softmax: the general step", "softmax_step", IN("f32", "'tile': {'kernel': 'general'}"), NULL,
     NULL},
    {"softmax: two passes", "softmax", IN("bf16", "'tile': {'kernel': 'passes', 'group': 16}"),
     NULL, NULL},
    {"softmax: an odd cluster", "softmax_step", IN("f32", "'tile': {'threads': 96, 'splits': 3}"),
     NULL, NULL},
    {"softmax: two warps a row", "softmax",
     IN("f32", "'tile': {'threads': 256, 'group': 64, 'unroll': 5}"), NULL, NULL},

    {"softmax: rows of 131072", "softmax", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [2, 131072], 'lse': [2]}}", "held"},
    {"softmax: a row of over a million", "softmax", NULL,
     "{'dtype': 'f32', 'shapes': {'x': [1048583], 'lse': []}}", "passes"},
    {"softmax: more rows than grid y has", "softmax", NULL,
     "{'dtype': 'f16', 'shapes': {'x': [70001, 8]}}", "held"},
    {"softmax: a middle axis", "softmax", "{'axis': 1}",
     "{'shapes': {'x': [3, 50, 41], 'mask': [50, 1], 'lse': [3, 41]}, 'dtypes': {'mask': 'u8'}}",
     "held"},
    {"softmax: rows in lanes, masked", "softmax", "{'axis': 1}",
     "{'shapes': {'x': [3, 35, 2824], 'mask': [35, 2824], 'lse': [3, 2824]}, 'dtypes': {'mask': "
     "'u8'}}",
     "held"},
    {"softmax: rows in lanes, in place", "log_softmax", "{'axis': 0}",
     "{'dtype': 'f32', 'shapes': {'x': [150, 4228]}}", "held"},
    {"softmax: short rows in lanes", "softmax", "{'axis': 0}",
     "{'dtype': 'f64', 'shapes': {'x': [11, 2114], 'mask': [11, 1]}, 'dtypes': {'mask': 'u32'}}",
     "held"},
    {"softmax: rows in lanes, in two passes", "softmax", "{'axis': 0, 'tile': {'group': 4}}",
     "{'dtype': 'bf16', 'shapes': {'x': [41, 8456]}, 'values': {'x': [1, '-inf', 30, -2, 0.5, 7, "
     "3]}}",
     "passes"},
    {"softmax: steps with rows in lanes", "softmax_step", "{'axis': 0}",
     "{'dtype': 'f16', 'shapes': {'x': [20, 8456], 'running_max': [8456], 'running_sum': [8456]}}",
     "held"},
    {"softmax: seven vectors of rows in lanes", "softmax", "{'axis': 0}",
     "{'dtype': 'bf16', 'shapes': {'x': [197, 8456]}}", "held"},
    {"softmax: causal on a middle axis", "softmax", "{'axis': -2, 'causal': true}",
     "{'dtype': 'f32', 'shapes': {'x': [2, 9, 12, 5]}}", "held"},
    {"softmax: long columns", "log_softmax", "{'axis': 0}",
     "{'dtype': 'f16', 'shapes': {'x': [3001, 40]}}", "passes"},
    {"softmax: more queries than keys", "softmax", "{'causal': true}",
     "{'shapes': {'x': [2, 3, 100, 80], 'mask': [2, 1, 1, 80], 'lse': [2, 3, 100]},"
     " 'dtypes': {'mask': 'u8'}}",
     "held"},
    {"softmax: every key hidden", "softmax", NULL,
     "{'shapes': {'x': [3, 200], 'mask': [], 'lse': [3]}, 'values': {'x': 'nan', 'mask': 1}}",
     "held"},
    {"softmax: NaN under the mask", "log_softmax", NULL,
     "{'dtype': 'f32', 'shapes': {'x': [3, 1025], 'mask': [3, 1025]},"
     " 'values': {'x': [1, 'nan', 2, 'inf'], 'mask': [0, 1]}}",
     "held"},
    {"softmax: a row below the threshold", "softmax", "{'masked_below': -60000}",
     "{'dtype': 'f16', 'shapes': {'x': [4, 2], 'lse': [4]},"
     " 'values': {'x': [-65504, -65504, -65504, 1]}}",
     "held"},
    {"softmax: a first step", "softmax_step", NULL,
     "{'shapes': {'x': [5, 64], 'running_max': [], 'running_sum': []},"
     " 'values': {'running_max': '-inf', 'running_sum': 0}, 'scalars': {'diagonal': -2}}",
     "held"},
    {"softmax: two passes in place, far below zero", "softmax", "{'axis': 0}",
     "{'dtype': 'f32', 'shapes': {'x': [600, 64]}, 'values': {'x': [-200, -201, -202]}}", "passes"},
    {"softmax: a ragged row's two passes in place", "softmax",
     "{'tile': {'threads': 64, 'splits': 1}}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 4203]}, 'values': {'x': [-200, -201, -202]}}",
     "passes"},

    {"softmax: fp8", "softmax", "{'dtypes': ['f8_e4m3']}", "{'shapes': {'x': [5, 160]}}", "held"},
    {"softmax: batch_invariant", "softmax", "{'dtypes': ['bf16'], 'batch_invariant': true}", NULL,
     NULL},
    {0},
};

const family_tests softmax_tests = {.cases = cases, .delegate = "softmax"};
