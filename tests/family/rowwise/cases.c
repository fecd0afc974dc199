#include "cases.h"

#include <stddef.h>

#define SPEC(fields) "{'kiln': 1, 'family': 'rowwise', " fields "}"
#define IN_BF16(fields) "{'dtypes': ['bf16'], " fields "}"

static const char rescale[] =
    SPEC("'inputs': [{'name': 'x'}, {'name': 'keep', 'dtype': 'u8'}],"
         "'let': [{'name': 'low', 'expr': 'row_min(x)'}, {'name': 'unused', 'expr': 'row_sum(x)'}],"
         "'outputs': [{'name': 'out', 'expr': '(x - low) / row_max(x - low)'},"
         "            {'name': 'kept', 'dtype': 'i32', 'expr': 'row_sum(keep != 0)'},"
         "            {'name': 'same', 'expr': 'x'}]");

static const char no_reduction[] =
    SPEC("'inputs': [{'name': 'x'}], 'outputs': [{'name': 'out', 'expr': '2 * x'}]");

static const char length[] = SPEC("'outputs': [{'name': 'out', 'expr': 'row_sum(1)'}]");

static const char quantize[] =
    SPEC("'dtypes': ['bf16'], 'inputs': [{'name': 'x'}],"
         "'let': [{'name': 'step', 'expr': 'row_max(abs(x)) / 448'}],"
         "'outputs': [{'name': 'scale', 'dtype': 'f32', 'per_row': true, 'expr': 'step'},"
         "            {'name': 'out', 'dtype': 'f8_e4m3', 'expr': 'x / step'}]");

static const kernel_case cases[] = {
    {"rowwise: nested reductions and several outputs", rescale, "{'dtypes': ['f16', 'f64']}", NULL,
     NULL},
    {"rowwise: no reduction", no_reduction, "{'dtypes': ['f32']}", NULL, NULL},
    {"rowwise: no input", length, "{'dtypes': ['f32']}", NULL, NULL},
    {"rowwise: the general kernel", "layer_norm", "{'tile': {'kernel': 'general'}}", NULL, NULL},
    {"rowwise: several passes", "layer_norm",
     "{'dtypes': ['f32'], 'tile': {'kernel': 'passes', 'threads': 64}}", NULL, NULL},
    {"rowwise: three reductions in a cluster", rescale,
     "{'dtypes': ['bf16'], 'tile': {'threads': 64, 'splits': 2}}", NULL, NULL},

    {"rowwise: rows of 131072", "rms_norm", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [2, 131072], 'weight': [131072]}}", "held"},
    {"rowwise: a row of over a million", "rms_norm", NULL,
     "{'dtype': 'f32', 'shapes': {'x': [1048583], 'weight': [1048583]}}", "passes"},
    {"rowwise: heads within padded tokens", "rms_norm", NULL,
     "{'shapes': {'x': [7, 5, 64], 'weight': [5, 64]}, 'strides': {'x': [960, 64, 1]}}", "held"},
    {"rowwise: a 0-d tensor", "rms_norm", NULL, "{'shapes': {'x': [], 'weight': []}}", "held"},

    {"rowwise: a value a row beside a whole output", quantize, NULL, NULL, NULL},
    {"rowwise: rows over two axes", "var_mean", "{'dtypes': ['f32'], 'axes': [0, -1]}", NULL, NULL},
    {"rowwise: a transposed input", "layer_norm", NULL,
     "{'shapes': {'x': [2, 21, 328], 'weight': [328], 'bias': [328], 'out': [2, 21, 328]}, "
     "'strides': {'x': [6888, 1, 21]}}",
     "held"},
    {"rowwise: a norm down the columns", "layer_norm", "{'dtypes': ['bf16'], 'axes': [0]}", NULL,
     NULL},
    {"rowwise: a long row in one pass", "cross_entropy", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [3, 70001], 'target': [3]}, 'values': {'target': [70000, "
     "-100, 5]}}",
     "passes"},
    {"rowwise: subscripts along the row",
     SPEC("'dtypes': ['bf16'], 'inputs': [{'name': 'x'}, {'name': 'w'}], 'outputs': [{'name': "
          "'out', 'expr': 'x[..., index(-1) ^ 1] * row_max(x * w[index(-1) // 2]) + random(7, "
          "index())'}]"),
     NULL, NULL, NULL},

    {"rowwise: quantize in blocks of a row", "quantize_fp8", IN_BF16("'block': [1, 32]"), NULL,
     NULL},
    {"rowwise: quantize a norm in blocks, with e8m0 scales", "add_rms_norm_quantize_fp8",
     IN_BF16("'block': [1, 128], 'scale_dtype': 'e8m0'"), NULL, NULL},
    {"rowwise: quantize to u4 in blocks of several rows", "quantize_u4",
     IN_BF16("'block': [4, 16], 'scale_dtype': 'f16'"), NULL, NULL},
    {"rowwise: quantize with static scales", "quantize_int8",
     IN_BF16("'block': [3, 64], 'static': true"), NULL, NULL},
    {"rowwise: quantize to u4 in groups", "quantize_u4",
     "{'block': [1, 128], 'scale_dtype': 'bf16'}", "{'shapes': {'x': [3, 5, 384]}}", "held"},
    {"rowwise: quantize to u4 with a partial group", "quantize_u4",
     "{'block': [1, 32], 'scale_dtype': 'f8_e4m3'}", "{'dtype': 'f16', 'shapes': {'x': [37, 72]}}",
     "held"},
    {"rowwise: quantize to u4 with static zero points", "quantize_u4",
     "{'block': [1, 64], 'static': true}",
     "{'dtype': 'f32', 'shapes': {'x': [2, 5, 200], 'scale': [5, 4], 'zero': [2, 1, 4]},"
     " 'values': {'scale': [0.5, 0.25, 0.3], 'zero': [8, 0, 15, 3, 7]}}",
     "held"},
    {"rowwise: quantize a norm to u4, with strided codes", "rms_norm",
     "{'format': 'u4', 'block': [1, 64]}",
     "{'dtype': 'f64', 'shapes': {'x': [5, 192], 'weight': [192], 'out': [5, 96]},"
     " 'strides': {'out': [-1, 5]}}",
     "general"},
    {"rowwise: quantize whole blocks of 128 by 128", "quantize_fp8", "{'block': [128, 128]}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 256, 384], 'scale': [2, 2, 3]},"
     " 'strides': {'scale': [6, 1, 2]}}",
     "held"},
    {"rowwise: quantize partial blocks of 128 by 128", "quantize_fp8",
     "{'block': [128, 128], 'scale_dtype': 'bf16'}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 130, 264]}}", "held"},
    {"rowwise: quantize a small matrix with one scale", "quantize_fp8", "{'block': [0, 0]}",
     "{'dtype': 'bf16', 'shapes': {'x': [16, 4096]}}", "held"},
    {"rowwise: quantize a large matrix with one scale", "swiglu_quantize_fp8", "{'block': [0, 0]}",
     "{'dtype': 'f16', 'shapes': {'x': [65, 2056], 'gate': [65, 2056]},"
     " 'strides': {'x': [4112, 1], 'gate': [4112, 1]}}",
     "held"},
    {"rowwise: quantize no rows with one scale", "quantize_u4", "{'block': [0, 16]}",
     "{'dtype': 'f32', 'shapes': {'x': [2, 0, 40]}}", "general"},
    {"rowwise: quantize columns", "quantize_int8", "{'block': [0, 1], 'scale_dtype': 'f16'}",
     "{'dtype': 'f32', 'shapes': {'x': [70, 90]}}", NULL},
    {"rowwise: quantize a norm in place", "add_rms_norm_quantize_fp8", "{'block': [2, 96]}",
     "{'dtype': 'bf16', 'shapes': {'x': [5, 400], 'residual': [5, 400], 'weight': [400]}}", "held"},
    {"rowwise: quantize in several passes", "rms_norm_quantize_fp8",
     "{'block': [1, 64], 'tile': {'kernel': 'passes', 'threads': 64, 'unroll': 2, 'splits': 2}}",
     "{'dtype': 'bf16', 'shapes': {'x': [3, 5000], 'weight': [5000]}}", "passes"},
    {"rowwise: quantize a cluster's row with a static scale", "quantize_fp8",
     "{'format': 'f8_e5m2', 'static': true, 'scale_dtype': 'e8m0'}",
     "{'dtype': 'bf16', 'shapes': {'x': [4, 40000], 'scale': [4, 1]},"
     " 'values': {'scale': [0, 120, 127, 255]}}",
     "held"},
    {"rowwise: quantize an expression with subscripts",
     SPEC("'format': 'i8', 'block': [2, 16], 'inputs': [{'name': 'x'}, {'name': 'w'}],"
          "'outputs': [{'name': 'out', 'expr': 'x * w[index(-1) // 2] + index(-2)'}]"),
     NULL, "{'dtype': 'f32', 'shapes': {'x': [3, 4, 64], 'w': [32]}}", "held"},
    {"rowwise: batch_invariant", "add_rms_norm_quantize_fp8",
     "{'dtypes': ['bf16'], 'batch_invariant': true}", NULL, NULL},
    {0},
};

const family_tests rowwise_tests = {
    .cases = cases, .delegate = "layer_norm", .in_one_dtype = "quantize"};
