#include "cases.h"

#include <stddef.h>

#define IN(dtype, fields) "{'dtypes': ['" dtype "'], " fields "}"

static const kernel_case cases[] = {
    {"sample: general", "sample", IN("f32", "'tile': {'kernel': 'general'}"), NULL, NULL},
    {"sample: in a cluster, with ties at the cuts", "sample",
     IN("bf16", "'tile': {'threads': 64, 'splits': 3}"),
     "{'shapes': {'logits': [2, 3, 3001], 'seed': [2, 3], 'offset': [], 'top_k': [3], 'top_p': [2, "
     "1]},"
     " 'values': {'logits': [1, 0, 1, '-inf', 0.5], 'top_k': [2, 1201, 3000], 'top_p': [0.3, 1]}}",
     "rows"},
    {"sample: more ties than a block can list", "sample",
     IN("f32", "'tile': {'threads': 32, 'splits': 2}"),
     "{'shapes': {'logits': [12, 4003], 'seed': [12], 'top_k': [12], 'top_p': [12]}, 'values': "
     "{'top_k': [7, 40, 64, 65], 'logits': [0, -1, 0, -0.5, 'nan']}}",
     "rows"},
    {"sample: many long rows for one warp", "sample",
     IN("f16", "'tile': {'threads': 32, 'splits': 1}"),
     "{'shapes': {'logits': [100, 1501], 'seed': [100], 'temperature': [100], 'top_k': [100], "
     "'top_p': [100], 'min_p': [100]}}",
     "rows"},
    {"sample: top-p ends just at a token", "sample", IN("f32", "'tile': {'threads': 32}"),
     "{'shapes': {'logits': [64, 8], 'seed': [64], 'top_p': [64]}, 'values': {'logits': 1, "
     "'top_p': [0.5, 0.25, 0.50000006]}}",
     "rows"},
    {0},
};

const family_tests sampling_tests = {
    .cases = cases, .delegate = "sample", .in_one_dtype = "sample"};
