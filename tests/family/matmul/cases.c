#include "cases.h"

#include <stddef.h>

#define IN(dtype, fields) "{'dtypes': ['" dtype "'], " fields "}"
#define ON(kernel) "'tile': {'kernel': '" kernel "'}"
#define TILED(edges) "'tiled': {'a': " edges ", 'b': " edges ", 'out': " edges "}"
#define GATE                                                                                       \
    "'inputs': [{'name': 'shift'}, {'name': 'keep', 'dtype': 'u8'}], 'scalars': [{'name': 's'}],"  \
    "'epilogue': 'where(keep, gelu_tanh(s * acc + shift), -shift)'"
#define ODD_N(shapes, fields)                                                                      \
    "{'dtype': 'bf16', 'shapes': {'x': [21, 64], 'weight': [513, 64]" shapes "}" fields "}"
#define MANY_TILES(n, k)                                                                           \
    "{'dtype': 'bf16', 'shapes': {'x': [150, " k "], 'weight': [" n ", " k "], 'bias': [" n "]}}"
#define SKIP(tile) "{'inputs': [{'name': 'skip'}], 'epilogue': 'acc + skip', 'tile': {" tile "}}"
#define SKIPPING(n)                                                                                \
    "{'dtype': 'bf16', 'shapes': {'x': [21, 128], 'weight': [" n ", 128], 'skip': [21, " n "]}}"
#define RESIDUAL(n)                                                                                \
    "{'dtype': 'bf16', 'shapes': {'x': [150, 136], 'weight': [" n ", 136], 'bias': [" n            \
    "], 'skip': [150, " n "]}}"

#define INDEXED                                                                                    \
    "'inputs': [{'name': 'scales', 'dtype': 'f8_e4m3'}, {'name': 'codes', 'dtype': 'i8'}],"        \
    "'epilogue': 'acc * scales[index(-2) // 8, index(-1) // 8] + (codes[..., index(-1) // 2] >> "  \
    "4) + index() % 7 + extent(-1)'"

#define EVERYTHING                                                                                 \
    "'quantized': {'x': {'format': 'i8', 'block': [3, 5], 'scale_dtype': 'bf16', 'zero': true},"   \
    " 'weight': {'format': 'f4_e2m1', 'block': [2, 16], 'scale_dtype': 'f8_e4m3', 'zero': 0.5,"    \
    " 'offset': true, 'global_scale': true}}"

#define WEIGHTS(fields, tile) "{'quantized': {'weight': {" fields "}}, 'tile': {" tile "}}"
#define BOTH(x, weight, tile)                                                                      \
    "{'quantized': {'x': {" x "}, 'weight': {" weight "}}, 'tile': {" tile "}}"
#define CODES(format, block) "'format': '" format "', 'block': [" block "]"
#define CALL(dtype, x, weight, scale, more)                                                        \
    "{'dtype': '" dtype "', 'shapes': {'x': [" x "], 'weight': [" weight                           \
    "], 'weight_scale': [" scale "]" more "}}"
#define U4_128 CODES("u4", "1, 128") ", 'scale_dtype': 'bf16'"
#define MXFP4 CODES("f4_e2m1", "1, 32") ", 'scale_dtype': 'e8m0'"
#define NVFP4 CODES("f4_e2m1", "1, 16") ", 'scale_dtype': 'f8_e4m3'"
#define NORM "'norm': 'rms'"
#define QKV "'qkv': true"
#define CONSTANT "'constant_weight': true"
#define MMA "'kernel': 'mma'"

static const kernel_case cases[] = {
    {"matmul: the general kernel", "linear", "{" ON("general") "}", NULL, NULL},
    {"matmul: the general kernel, tiled", "matmul",
     IN("f32", ON("general") "," GATE "," TILED("[[2, 1, 3], [1, 5, 2]]")), NULL, NULL},
    {"matmul: halves on the cores", "matmul", IN("f16", ON("cores")), NULL, NULL},
    {"matmul: the largest tile on the cores", "matmul", IN("f32", "'tile': {'m': 128, 'n': 256}"),
     NULL, NULL},
    {"matmul: f64 sums of f32", "linear", IN("f32", "'out_dtype': 'f64'"), NULL, NULL},
    {"matmul: small products, with an epilogue", "linear", IN("bf16", GATE "," ON("small")), NULL,
     NULL},
    {"matmul: small products in f64, tiled", "matmul", IN("f64", ON("small") "," TILED("[[2, 4]]")),
     NULL, NULL},
    {"matmul: small products, one a thread", "matmul", NULL,
     "{'dtype': 'bf16', 'shapes': {'a': [301, 4, 4], 'b': [301, 4, 4]}}", "small"},
    {"matmul: small products of odd sizes", "matmul", NULL,
     "{'dtype': 'f32', 'shapes': {'a': [13, 1, 5, 7], 'b': [11, 7, 3]}}", "small"},
    {"matmul: small products, four warps each", "matmul", NULL,
     "{'dtype': 'f16', 'shapes': {'a': [133, 36, 44], 'b': [133, 44, 40]}}", "small"},
    {"matmul: short_k, in one step of k", "linear", "{" ON("short_k") "}",
     "{'dtype': 'f16', 'shapes': {'x': [150, 8], 'weight': [13, 8], 'bias': [13]}}", "short_k"},
    {"matmul: short_k, with an epilogue over several tiles of columns", "linear",
     "{" GATE "," ON("short_k") "}",
     "{'dtype': 'bf16', 'shapes': {'x': [37, 24], 'weight': [88, 24], 'shift': [37, 88], 'keep': "
     "[37, 1]}, 'scalars': {'s': 0.5}}",
     "short_k"},
    {"matmul: short_k, with batches of b and an f32 output", "matmul",
     "{'out_dtype': 'f32', " ON("short_k") "}",
     "{'dtype': 'bf16', 'shapes': {'a': [2, 41, 32], 'b': [2, 32, 36]}, 'strides': {'b': [1440, 1, "
     "40]}}",
     "short_k"},
    {"matmul: short_k, as a pointwise conv in groups", "conv", "{'groups': 2, " ON("short_k") "}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 32, 9, 8], 'weight': [80, 16, 1, 1], 'bias': [80], "
     "'out': [2, 80, 9, 8]}, 'strides': {'x': [2304, 1, 256, 32], 'out': [5760, 1, 640, 80]}}",
     "short_k"},
    {"matmul: pingpong", "linear", IN("bf16", GATE "," ON("pingpong")), NULL, NULL},
    {"matmul: pingpong of three consumers", "linear",
     "{'epilogue': 'gelu(acc)', 'tile': {'kernel': 'pingpong', 'm': 64, 'n': 192, 'cluster': 2}}",
     MANY_TILES("1400", "264"), "pingpong"},
    {"matmul: pingpong in clusters, over an odd count of tiles", "linear",
     "{'epilogue': 'silu(acc)', 'tile': {'kernel': 'pingpong', 'n': 160, 'cluster': 2, 'stages': "
     "3}}",
     MANY_TILES("1400", "264"), "pingpong"},
    {"matmul: mma", "matmul", IN("bf16", ON("mma")), NULL, NULL},
    {"matmul: mma with an epilogue", "linear",
     IN("f16", GATE ", 'tile': {'kernel': 'mma', 'm': 128, 'n': 128, 'split_k': 1}"), NULL, NULL},
    {"matmul: mma in tf32", "matmul", IN("f32", "'precision': 'tf32', " ON("mma")), NULL, NULL},
    {"matmul: mma in f64", "linear", IN("f64", GATE "," ON("mma")), NULL, NULL},
    {"matmul: f64 takes the tensor cores", "linear", "{'tile': {'m': 128, 'n': 128}}",
     "{'dtype': 'f64', 'shapes': {'x': [130, 50], 'weight': [140, 50]}}", "mma"},
    {"matmul: exact f32 on mma", "matmul", IN("f32", GATE "," ON("mma")), NULL, NULL},
    {"matmul: exact f32 on mma, with both factors transposed", "matmul",
     "{'tile': {'m': 64, 'n': 96}}",
     "{'dtype': 'f32', 'shapes': {'a': [76, 75], 'b': [75, 100]}, 'strides': {'a': [1, 76]}}",
     "mma"},
    {"matmul: exact f32 on mma, in words and split", "linear",
     "{'tile': {'m': 48, 'n': 64, 'k': 64, 'split_k': 2}}",
     "{'dtype': 'f32', 'shapes': {'x': [50, 201], 'weight': [70, 201], 'bias': [70]}}", "mma"},
    {"matmul: exact f32 on mma, routed and gated", "moe_linear", "{'gated': true, " ON("mma") "}",
     "{'dtype': 'f32', 'shapes': {'x': [70, 1, 45], 'weight': [3, 76, 45], 'expert_ids': [70, 2]}}",
     "route"},
    {"matmul: exact f32 on the cores", "linear", IN("f32", GATE "," ON("cores")), NULL, NULL},
    {"matmul: one row in f32", "linear", IN("f32", GATE),
     "{'shapes': {'x': [1, 4200], 'weight': [265, 4200], 'shift': [265], 'keep': [1, 265]}}",
     "few_rows"},
    {"matmul: one row in f32, gated, by a constant weight", "linear",
     "{'constant_weight': true, 'gated': true, 'epilogue': 'silu(gate) * acc'}",
     "{'dtype': 'f32', 'shapes': {'x': [1, 1300], 'weight': [14, 1300], 'bias': [14]}}",
     "few_rows"},
    {"matmul: one row in f64, in batches", "matmul", NULL,
     "{'dtype': 'f64', 'shapes': {'a': [3, 1, 650], 'b': [3, 650, 7]}, 'strides': {'b': [4550, 1, "
     "650]}}",
     "few_rows"},
    {"matmul: few rows in f32, by a b that is not K-major", "matmul", IN("f32", GATE),
     "{'shapes': {'a': [5, 1100], 'b': [1100, 44], 'shift': [44], 'keep': [5, 44]}}", "few_rows"},
    {"matmul: few rows in f64, by a b that is not K-major, split", "matmul",
     "{'tile': {'kernel': 'few_rows', 'm': 16, 'n': 32, 'k': 128, 'split_k': 2}}",
     "{'dtype': 'f64', 'shapes': {'a': [2, 11, 302], 'b': [2, 302, 38]}}", "few_rows"},
    {"matmul: few rows in f32", "linear", IN("f32", GATE "," ON("few_rows")), NULL, NULL},
    {"matmul: few rows in f32 take two tiles", "linear", NULL,
     "{'dtype': 'f32', 'shapes': {'x': [19, 268], 'weight': [40, 268]}}", "few_rows"},
    {"matmul: few rows in f64", "linear", "{'constant_weight': true}",
     "{'dtype': 'f64', 'shapes': {'x': [5, 270], 'weight': [40, 270], 'bias': [40]}}", "few_rows"},
    {"matmul: wgmma", "matmul", IN("f16", ON("wgmma")), NULL, NULL},
    {"matmul: wgmma in tf32", "matmul", IN("f32", "'precision': 'tf32', " ON("wgmma")), NULL, NULL},
    {"matmul: wgmma in tf32, by a row-major b", "matmul",
     "{'precision': 'tf32', " GATE ", 'tile': {'m': 256, 'n': 112, 'cluster': 2, 'split_k': 1}}",
     "{'dtype': 'f32', 'shapes': {'a': [150, 76], 'b': [76, 300], 'shift': [300], 'keep': [150, "
     "300]}}",
     "wgmma"},
    {"matmul: pingpong in tf32, by a row-major b, to bf16", "matmul",
     "{'precision': 'tf32', 'out_dtype': 'bf16', 'tile': {'kernel': 'pingpong', 'k': 64}}",
     "{'dtype': 'f32', 'shapes': {'a': [2, 70, 140], 'b': [140, 136]}}", "pingpong"},
    {"matmul: wgmma in a cluster, to f32", "linear",
     IN("bf16",
        GATE ", 'out_dtype': 'f32', 'tile': {'m': 128, 'n': 192, 'cluster': 2, 'split_k': 1}"),
     NULL, NULL},
    {"matmul: wgmma, split, with an epilogue", "matmul",
     IN("bf16", GATE ", 'tile': {'kernel': 'wgmma', 'split_k': 3}"), NULL, NULL},
    {"matmul: wgmma, 160 wide", "linear", IN("f16", "'tile': {'m': 256, 'n': 160, 'split_k': 1}"),
     NULL, NULL},
    {"matmul: wgmma writes fp8", "linear",
     IN("bf16", "'out_dtype': 'f8_e4m3', 'tile': {'m': 64, 'n': 128, 'split_k': 1}"),
     MANY_TILES("301", "72"), "wgmma"},
    {"matmul: a norm and qkv", "linear", IN("bf16", NORM ", " QKV ", 'constant_weight': true"),
     NULL, NULL},
    {"matmul: a norm and qkv with head norms, on the general kernel", "linear",
     IN("f32", NORM ", " QKV ", 'head_norm': 'rms', " ON("general")), NULL, NULL},
    {"matmul: qkv of a quantised weight", "linear",
     "{" QKV ", 'quantized': {'weight': {" U4_128 "}}}",
     "{'dtype': 'f16', 'shapes': {'x': [3, 256], 'weight': [64, 128], 'weight_scale': [64, 2],"
     " 'cos': [3, 8], 'sin': [3, 8], 'slots': [3], 'cache': [2, 4, 2, 1, 16]}}",
     "few_rows"},
    {"matmul: a norm before a quantised weight", "linear",
     "{" NORM ", 'quantized': {'weight': {" U4_128
     "}}, 'tile': {'k': 256, 'stages': 3, 'cluster': 2}}",
     CALL("bf16", "4512", "40, 2256", "40, 36", ", 'norm_weight': [4512]"), "few_rows"},
    {"matmul: scales that are copied as vectors", "linear",
     WEIGHTS(NVFP4, "'kernel': 'few_rows', 'n': 112, 'k': 512"),
     CALL("bf16", "11, 1280", "130, 640", "130, 80", ""), "few_rows"},
    {"matmul: scales and zero points that are copied as vectors", "linear",
     WEIGHTS(CODES("u4", "1, 32") ", 'zero': true",
             "'kernel': 'few_rows', 'n': 32, 'k': 512, 'cluster': 2"),
     CALL("f16", "3, 1664", "40, 832", "40, 52", ", 'weight_zero': [40, 52]"), "few_rows"},
    {"matmul: gemv, round its rings", "linear", "{" CONSTANT ", " NORM "}",
     "{'dtype': 'bf16', 'shapes': {'x': [3104], 'weight': [2201, 3104], 'norm_weight': [3104], "
     "'bias': [2201]}}",
     "gemv"},
    {"matmul: gemv with 4-bit weights, round its rings", "linear",
     "{" CONSTANT ", " NORM ", " ON("gemv") ", 'quantized': {'weight': {" U4_128
                                            ", 'zero': true}}}",
     CALL("bf16", "4224", "1801, 2112", "1801, 33",
          ", 'weight_zero': [1801, 33], 'norm_weight': [4224]"),
     "gemv"},
    {"matmul: gemv with 8-bit weights", "linear",
     "{" CONSTANT ", 'gated': true, 'quantized': {'weight': {'format': 'i8', 'block': [1, 0]}}}",
     CALL("bf16", "1728", "42, 1728", "42, 1", ""), "gemv"},
    {"matmul: gemv in the order of wgmma", "linear",
     "{'batch_invariant': true, 'quantized': {'weight': {" U4_128 ", 'offset': true}}}",
     CALL("bf16", "2304", "22, 1152", "22, 18", ", 'weight_offset': [22, 18]"), "gemv"},
    {"matmul: gemv with a residual", "linear",
     "{" CONSTANT ", " ON("gemv") ", 'inputs': [{'name': 'skip'}], 'epilogue': 'acc + skip', "
                                  "'quantized': {'weight': {" U4_128 "}}}",
     CALL("f16", "4224", "601, 2112", "601, 33", ", 'skip': [601]"), "gemv"},
    {"matmul: gemv for each of a token's experts", "moe_linear", "{" NORM ", 'gated': true}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 1, 1056], 'weight': [12, 90, 1056], 'norm_weight': "
     "[1056], 'expert_ids': [2, 3]}}",
     "gemv"},
    {"matmul: few rows at a time", "linear", IN("f16", GATE "," ON("few_rows")), NULL, NULL},
    {"matmul: a constant weight loads early", "linear",
     IN("bf16", "'constant_weight': true, " ON("few_rows")), NULL, NULL},
    {"matmul: tiles of 8", "matmul", IN("bf16", TILED("[[8, 8]]")), NULL, NULL},
    {"matmul: tiles of 64", "matmul", IN("bf16", TILED("[[64, 64]]")), NULL, NULL},
    {"matmul: tiled batches", "matmul", IN("f16", TILED("[[2, 64, 64]]")), NULL, NULL},
    {"matmul: mixed tilings", "matmul",
     IN("f32", "'tiled': {'a': [[3, 5]], 'out': [[2, 2], [4, 4]]}"), NULL, NULL},
    {"matmul: a tiled weight", "linear", IN("bf16", "'tiled': {'weight': [[2, 1], [16, 32]]}"),
     NULL, NULL},

    {"matmul: both batches broadcast", "matmul", NULL,
     "{'dtype': 'bf16', 'shapes': {'a': [3, 1, 70, 64], 'b': [1, 2, 64, 72]}}", "wgmma"},
    {"matmul: a packed, broadcast operand", "matmul", "{" ON("wgmma") "}",
     "{'dtype': 'f16', 'shapes': {'a': [3, 1, 70, 33], 'b': [1, 2, 33, 72]}}", "pack"},
    {"matmul: an odd n stays on wgmma", "linear", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [2, 70, 64], 'weight': [331, 64], 'bias': [331]}}",
     "wgmma"},
    {"matmul: shifted rows run on through a tile", "linear", "{'tile': {'m': 128, 'n': 256}}",
     ODD_N("", ""), "wgmma"},
    {"matmul: shifted rows of f32", "linear", "{'out_dtype': 'f32', 'tile': {'m': 64, 'n': 128}}",
     ODD_N("", ""), "wgmma"},
    {"matmul: shifted rows whose last piece overlaps", "linear", "{'tile': {'m': 128, 'n': 224}}",
     ODD_N("", ""), "wgmma"},
    {"matmul: shifted rows, a subtile at a time", "linear", "{'tile': {'m': 192, 'n': 192}}",
     ODD_N("", ""), "wgmma"},
    {"matmul: shifted rows, reversed, with gaps", "linear", "{'tile': {'m': 64, 'n': 128}}",
     ODD_N(", 'out': [21, 513]", ", 'strides': {'out': [-515, 1]}"), "wgmma"},
    {"matmul: spread columns are not shifted", "linear", "{'tile': {'m': 64, 'n': 128}}",
     ODD_N(", 'out': [21, 513]", ", 'strides': {'out': [1027, 2]}"), "wgmma"},
    {"matmul: subtiles wait for the next tile", "linear", "{'tile': {'m': 128, 'n': 256}}",
     MANY_TILES("776", "328"), "wgmma"},
    {"matmul: more subtiles wait than it has k-blocks", "linear", "{'tile': {'m': 256, 'n': 112}}",
     MANY_TILES("776", "72"), "wgmma"},
    {"matmul: subtiles of f32 wait", "linear", "{'out_dtype': 'f32', 'tile': {'m': 64, 'n': 256}}",
     MANY_TILES("776", "136"), "wgmma"},
    {"matmul: shifted subtiles wait", "linear", "{'tile': {'m': 128, 'n': 256}}",
     MANY_TILES("773", "72"), "wgmma"},
    {"matmul: subtiles wait, in place", "linear", SKIP("'m': 64, 'n': 128"),
     "{'dtype': 'bf16', 'shapes': {'x': [70, 72], 'weight': [1160, 72], 'skip': [70, 1160]}}",
     "wgmma"},
    {"matmul: cores, in place", "linear", SKIP("'kernel': 'cores'"), SKIPPING("513"), "cores"},
    {"matmul: mma, in place", "linear", SKIP("'kernel': 'mma'"), SKIPPING("513"), "mma"},
    {"matmul: few_rows, in place", "linear", SKIP("'kernel': 'few_rows'"), SKIPPING("513"),
     "few_rows"},
    {"matmul: shifted rows, in place", "linear", SKIP("'m': 128, 'n': 256"), SKIPPING("513"),
     "wgmma"},
    {"matmul: split k, in place", "linear", SKIP("'kernel': 'wgmma', 'split_k': 2"),
     SKIPPING("513"), "wgmma"},
    {"matmul: TMA, in place", "linear", SKIP("'m': 128, 'n': 256"), SKIPPING("520"), "wgmma"},
    {"matmul: an early residual under subtiles that overlap, in place", "linear",
     SKIP("'m': 128, 'n': 144"), RESIDUAL("1160"), "wgmma"},
    {"matmul: an early residual with swapped factors, in place", "linear",
     SKIP("'m': 80, 'n': 128"), RESIDUAL("1160"), "wgmma"},
    {"matmul: an early residual before a cluster's sums, in place", "linear",
     SKIP("'m': 64, 'n': 96, 'k': 64, 'split_k': 2"), RESIDUAL("200"), "wgmma"},
    {"matmul: many products of one k-block", "matmul", NULL,
     "{'dtype': 'bf16', 'shapes': {'a': [400, 40, 16], 'b': [400, 16, 40]}}", "pingpong"},
    {"matmul: more tiles than blocks", "linear", "{'tile': {'m': 64, 'n': 128, 'cluster': 2}}",
     "{'dtype': 'f16', 'shapes': {'x': [2200, 72], 'weight': [136, 72]}}", "wgmma"},
    {"matmul: a cluster of four", "matmul", "{'tile': {'m': 64, 'n': 128, 'cluster': 4}}",
     "{'dtype': 'f16', 'shapes': {'a': [300, 72], 'b': [72, 328]}}", "wgmma"},
    {"matmul: a cluster of four across, whose splits add up", "linear",
     "{'tile': {'m': 96, 'n': 64, 'k': 64, 'cluster': 4, 'split_k': 2}}",
     "{'dtype': 'bf16', 'shapes': {'x': [90, 136], 'weight': [440, 136]}}", "wgmma"},
    {"matmul: a cluster of four down, with a row-major b", "matmul",
     "{'tile': {'m': 64, 'n': 192, 'cluster': 4, 'split_k': 1}}",
     "{'dtype': 'f16', 'shapes': {'a': [200, 136], 'b': [136, 168]}}", "wgmma"},
    {"matmul: a cluster that shares a", "linear", "{'tile': {'m': 256, 'n': 64, 'cluster': 2}}",
     "{'dtype': 'f16', 'shapes': {'x': [300, 72], 'weight': [136, 72]}}", "wgmma"},
    {"matmul: a cluster whose last warps store nothing", "matmul",
     "{'tile': {'m': 192, 'n': 64, 'cluster': 2, 'split_k': 4}}",
     "{'dtype': 'bf16', 'shapes': {'a': [256, 512], 'b': [512, 128]}}", "wgmma"},
    {"matmul: the last wave is split", "linear", "{'tile': {'m': 64, 'n': 64, 'cluster': 1}}",
     "{'dtype': 'bf16', 'shapes': {'x': [8460, 2048], 'weight': [17, 2048], 'bias': [8460, 1]}}",
     "wgmma"},
    {"matmul: rows of a padded batch", "linear", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [3, 20, 64], 'weight': [48, 64]},"
     " 'strides': {'x': [2048, 64, 1]}}",
     "mma"},
    {"matmul: one row", "linear", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [1016], 'weight': [50, 1016], 'bias': []}}", "few_rows"},
    {"matmul: one row of several k-blocks", "linear", "{" ON("few_rows") "}",
     "{'dtype': 'bf16', 'shapes': {'x': [2056], 'weight': [50, 2056], 'bias': []}}", "few_rows"},
    {"matmul: one row by a light weight, split in a cluster", "linear", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [2056], 'weight': [50, 2056], 'bias': []}}", "wgmma"},
    {"matmul: gaps between the items of a batch", "linear",
     "{'inputs': [{'name': 'skip'}], 'epilogue': 'acc + skip'}",
     "{'dtype': 'bf16', 'shapes': {'x': [3, 77, 200], 'weight': [136, 200], 'bias': [], 'skip': "
     "[77, 136]}, 'strides': {'x': [16000, 200, 1]}}",
     "wgmma"},
    {"matmul: gaps along two batch axes", "linear", NULL,
     "{'dtype': 'f16', 'shapes': {'x': [2, 2, 50, 264], 'weight': [88, 264]}, 'strides': {'x': "
     "[40000, 13464, 264, 1]}}",
     "wgmma"},
    {"matmul: gaps that an epilogue's input does not share", "linear",
     "{'inputs': [{'name': 'skip'}], 'epilogue': 'acc + skip'}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 5, 21, 200], 'weight': [136, 200], 'skip': [21, 136]}, "
     "'strides': {'x': [24000, 4200, 200, 1]}}",
     "pack"},
    {"matmul: a batch of single rows", "matmul", NULL,
     "{'dtype': 'f16', 'shapes': {'a': [7, 1, 256], 'b': [256, 40]}, 'strides': {'b': [1, 256]}}",
     "few_rows"},
    {"matmul: reversed operands", "matmul", NULL,
     "{'shapes': {'a': [2, 40, 48], 'b': [2, 48, 56], 'out': [2, 40, 56]},"
     " 'strides': {'a': [-1920, -48, 1], 'b': [2688, 56, -1], 'out': [-2240, -56, 1]}}",
     NULL},
    {"matmul: a batch past 65535", "matmul",
     "{'tile': {'kernel': 'cores', 'm': 16, 'n': 32, 'k': 8}}",
     "{'dtype': 'f32', 'shapes': {'a': [65537, 2, 3], 'b': [65537, 3, 1]}}", "cores"},
    {"matmul: NaN and inf stay in their rows", "linear", NULL,
     "{'shapes': {'x': [20, 8], 'weight': [24, 8]},"
     " 'values': {'x': [1, 2, 3, 4, 5, 6, 7, 8, 9, 'nan', 1, 2, 3, 4, 5, 6, 7, 8, 9, 1, 2, 3, 4, 5,"
     " 6, 7, 8, 9, 1, 2, 3, 4, 5, 'inf', 6, 7, 8, 9, 1, 2]}}",
     NULL},
    {"matmul: twelve axes", "matmul", NULL,
     "{'dtype': 'f32', 'shapes': {'a': [2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 3],"
     " 'b': [1, 2, 1, 2, 1, 2, 1, 2, 1, 2, 3, 2]}}",
     "small"},

    {"matmul: coordinates and subscripts", "linear", IN("bf16", INDEXED), NULL, NULL},
    {"matmul: coordinates in batches", "matmul", IN("f32", INDEXED),
     "{'shapes': {'a': [3, 20, 8], 'b': [8, 24], 'scales': [3, 3], 'codes': [3, 20, 12]}}", NULL},
    {"matmul: coordinates on peeled rows", "linear", IN("bf16", INDEXED),
     "{'shapes': {'x': [264, 64], 'weight': [1001, 64], 'scales': [33, 126], 'codes': [264, 501]}}",
     NULL},

    {"matmul: quantized, the general kernel with everything", "linear",
     IN("f32", EVERYTHING "," ON("general")), NULL, NULL},
    {"matmul: quantized, the cores with everything", "linear", IN("f16", EVERYTHING),
     "{'shapes': {'x': [2, 20, 44], 'weight': [37, 22], 'x_scale': [2, 7, 9], 'x_zero': [7, 1],"
     " 'weight_scale': [19, 3], 'weight_offset': [19, 3], 'weight_global_scale': [37, 1]}}",
     "cores"},
    {"matmul: quantized, batches of i8 on the general kernel", "matmul",
     IN("bf16", "'quantized': {'a': {'format': 'i8', 'block': [5, 0], 'global_scale': true},"
                " 'b': {'format': 'i8', 'block': [0, 3], 'global_scale': true}}," ON("general")),
     NULL, NULL},
    {"matmul: quantized, fp8 in blocks on the cores", "matmul",
     IN("bf16", "'quantized': {'a': {'format': 'f8_e5m2', 'block': [1, 24], 'scale_dtype': 'e8m0'},"
                " 'b': {'format': 'f8_e4m3', 'block': [16, 8]}}, 'out_dtype': 'f8_e4m3',"
                " 'tile': {'kernel': 'cores', 'm': 64, 'n': 64, 'split_k': 2}"),
     "{'shapes': {'a': [3, 20, 72], 'b': [72, 40], 'a_scale': [3, 20, 3], 'b_scale': [5, 5]}}",
     "cores"},

    {"matmul: quantized, few rows of u4 go round the stages", "linear",
     WEIGHTS(U4_128, "'n': 112, 'k': 512, 'cluster': 1, 'split_k': 1"),
     CALL("bf16", "13, 2912", "120, 1456", "120, 23", ", 'bias': [120]"), "few_rows"},
    {"matmul: quantized, one row of u4 with zero points, split", "linear",
     WEIGHTS(U4_128 ", 'zero': true", "'n': 32, 'split_k': 2"),
     CALL("f16", "2176", "40, 1088", "40, 17", ", 'weight_zero': [40, 17]"), "few_rows"},
    {"matmul: quantized, a cluster shares k, and its last block has none", "linear",
     WEIGHTS(U4_128, "'n': 128, 'k': 256, 'cluster': 4, 'split_k': 1"),
     CALL("bf16", "15, 1312", "130, 656", "130, 11", ", 'bias': [130]"), "few_rows"},
    {"matmul: quantized, few rows of u4 in several waves", "linear",
     WEIGHTS(U4_128, "'n': 16, 'k': 256"), CALL("bf16", "1, 256", "2130, 128", "2130, 2", ""),
     "few_rows"},
    {"matmul: quantized, few rows with transposed scales", "linear",
     WEIGHTS(CODES("u4", "1, 16") ", 'scale_dtype': 'f16'", ""),
     "{'dtype': 'bf16', 'shapes': {'x': [4, 544], 'weight': [35, 272], 'weight_scale': [35, 34]}, "
     "'strides': {'weight_scale': [1, 35]}}",
     "few_rows"},
    {"matmul: quantized, few rows of MXFP4 with odd rows of scales", "linear",
     WEIGHTS(MXFP4, "'n': 64, 'k': 512"), CALL("bf16", "9, 1440", "70, 720", "70, 45", ""),
     "few_rows"},
    {"matmul: quantized, few rows of scales that start within a word", "linear",
     WEIGHTS(MXFP4, "'n': 64, 'k': 512"),
     CALL("bf16", "9, 1440", "70, 720", "70, 45", "}, 'offsets': {'weight_scale': 2"), "few_rows"},
    {"matmul: quantized, few rows of NVFP4", "linear", WEIGHTS(NVFP4, "'n': 112, 'k': 512"),
     CALL("f16", "16, 1056", "70, 528", "70, 66", ""), "few_rows"},
    {"matmul: quantized, few rows of e4m3 weights", "linear", WEIGHTS(CODES("f8_e4m3", "1, 0"), ""),
     CALL("bf16", "5, 1040", "70, 1040", "70, 1", ""), "few_rows"},
    {"matmul: quantized, few rows of i8 weights", "linear", WEIGHTS(CODES("i8", "16, 16"), ""),
     CALL("bf16", "5, 272", "70, 272", "5, 17", ""), "few_rows"},
    {"matmul: quantized, few rows of fp8 in blocks", "linear",
     BOTH(CODES("f8_e4m3", "1, 128"), CODES("f8_e4m3", "128, 128"), ""),
     CALL("bf16", "11, 1040", "150, 1040", "2, 9", ", 'x_scale': [11, 9]"), "few_rows"},
    {"matmul: quantized, few rows of i8 by i8, split", "linear",
     BOTH(CODES("i8", "1, 0"), CODES("i8", "1, 0"), "'split_k': 2"),
     CALL("bf16", "11, 2064", "50, 2064", "50, 1", ", 'x_scale': [11, 1]"), "few_rows"},
    {"matmul: quantized, few rows of fp8 by u4", "linear",
     BOTH(CODES("f8_e5m2", "1, 0"), U4_128, ""),
     CALL("bf16", "7, 544", "50, 272", "50, 5", ", 'x_scale': [7, 1]"), "few_rows"},
    {"matmul: quantized, mma of u4", "linear", WEIGHTS(U4_128, MMA ", 'm': 64, 'n': 256"),
     CALL("bf16", "70, 672", "260, 336", "260, 6", ""), "mma"},
    {"matmul: quantized, mma of NVFP4 by NVFP4", "linear", BOTH(NVFP4, NVFP4, MMA),
     CALL("bf16", "40, 80", "70, 80", "70, 10", ", 'x_scale': [40, 10]"), "mma"},
    {"matmul: quantized, mma of asymmetric i8", "linear",
     BOTH(CODES("i8", "1, 0") ", 'zero': true", CODES("i8", "1, 0"), MMA),
     CALL("f16", "70, 336", "72, 336", "72, 1", ", 'x_scale': [70, 1], 'x_zero': [70, 1]"), "mma"},
    {"matmul: quantized, mma of a packed b", "matmul",
     "{'quantized': {'a': {'format': 'i8'}, 'b': {" CODES("i8", "0, 1") "}}, 'tile': {" MMA
                                                                        ", 'm': 128, 'n': 256}}",
     "{'dtype': 'f32', 'shapes': {'a': [2, 70, 200], 'b': [2, 200, 90], 'a_scale': [], 'b_scale': "
     "[2, 1, 90]}}",
     "pack"},
#include "quantized_wgmma_cases.inc"
    {"matmul: conv, depthwise", "conv", IN("f16", "'groups': 24, 'stride': 2, 'padding': 'same'"),
     NULL, NULL},
    {"matmul: conv, depthwise in patches of 7", "conv",
     IN("bf16", "'groups': 88, 'padding': [3, [1, 3]], 'epilogue': 'acc + index(-1)'"),
     "{'shapes': {'x': [3, 88, 20, 27], 'weight': [88, 1, 7, 5], 'bias': [88]}, 'strides': {'x': "
     "[47520, 1, 2376, 88]}}",
     "depthwise"},
    {"matmul: conv, depthwise in patches of 8, to f32", "conv",
     IN("f16", "'groups': 64, 'out_dtype': 'f32'"),
     "{'shapes': {'x': [5, 64, 18, 32], 'weight': [64, 1, 3, 3]}, 'strides': {'x': [36864, 1, "
     "2048, 64]}}",
     "depthwise"},
    {"matmul: conv, depthwise over packed taps", "conv", IN("f32", "'groups': 48, 'padding': 1"),
     "{'shapes': {'x': [20, 48, 27, 27], 'weight': [48, 1, 4, 3]}, 'strides': {'x': [34992, 1, "
     "1296, 48]}}",
     "pack"},
    {"matmul: conv, depthwise, too small to pack", "conv", IN("f32", "'groups': 48, 'padding': 1"),
     "{'shapes': {'x': [4, 48, 27, 27], 'weight': [48, 1, 4, 3]}, 'strides': {'x': [34992, 1, "
     "1296, 48]}}",
     "depthwise"},
    {"matmul: conv, depthwise with whole filters", "conv", IN("f32", "'groups': 48, 'padding': 1"),
     "{'shapes': {'x': [4, 48, 26, 27], 'weight': [48, 1, 3, 3]}, 'strides': {'x': [33696, 1, "
     "1296, 48]}}",
     "depthwise"},
    {"matmul: conv, depthwise with whole filters and a stride", "conv",
     IN("f16", "'groups': 40, 'padding': 1, 'stride': 2"),
     "{'shapes': {'x': [5, 40, 51, 53], 'weight': [40, 1, 3, 3], 'bias': [40]}, 'strides': {'x': "
     "[108120, 1, 2120, 40]}}",
     "depthwise"},
    {"matmul: conv, few channels in exact f32", "conv", "{'stride': 2, 'padding': 3}",
     "{'dtype': 'f32', 'shapes': {'x': [2, 3, 17, 21], 'weight': [40, 3, 7, 7], 'bias': [40]}}",
     "mma"},
    {"matmul: conv, depthwise along long rows", "conv",
     IN("bf16", "'groups': 130, 'padding': [[3, 0]]"),
     "{'shapes': {'x': [1, 130, 1016], 'weight': [130, 1, 4]}}", "depthwise"},
    {"matmul: conv, depthwise with a stride and a dilation, in loads of 4 columns", "conv",
     IN("f16", "'groups': 70, 'stride': [1, 2], 'dilation': [1, 3], 'padding': [1, [5, 2]]"),
     "{'shapes': {'x': [2, 70, 33, 60], 'weight': [70, 1, 2, 3]}}", "depthwise"},
    {"matmul: conv, groups on the tensor cores", "conv",
     IN("bf16", "'groups': 2, 'padding': 1, " ON("wgmma")), NULL, NULL},
    {"matmul: conv, transposed in phases", "conv_transpose",
     IN("bf16", "'stride': 2, 'padding': 1, " ON("mma")), NULL, NULL},
    {"matmul: conv, im2col with channels that fill no line", "conv",
     "{'padding': [[1, 0], [2, 3]], 'stride': [1, 2], 'dilation': [2, 1], 'tile': {'kernel': "
     "'wgmma', 'k': 128}}",
     "{'dtype': 'bf16', 'shapes': {'x': [3, 40, 9, 11], 'weight': [24, 40, 3, 3], 'bias': [24]}}",
     "pack"},
    {"matmul: conv, im2col over three axes with split-K", "conv",
     "{'padding': 1, 'groups': 2, 'tile': {'kernel': 'wgmma', 'split_k': 4}}",
     "{'dtype': 'f16', 'shapes': {'x': [2, 144, 3, 4, 5], 'weight': [16, 72, 2, 3, 2]}}", "pack"},
    {"matmul: conv, im2col in pingpong", "conv",
     "{'padding': 1, 'epilogue': 'silu(acc)', " ON("pingpong") "}",
     "{'dtype': 'f16', 'shapes': {'x': [5, 64, 100], 'weight': [72, 64, 3], 'bias': [72]}}",
     "pack"},
    {"matmul: conv, transposed in unequal phases", "conv_transpose",
     "{'stride': [2, 3], 'padding': [1, 2], 'output_padding': [1, 2], 'tile': {'kernel': 'wgmma', "
     "'k': 128}}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 40, 7, 6], 'weight': [40, 16, 3, 5], 'bias': [16]}}",
     "pack"},
    {"matmul: conv, transposed with no copy of its weight", "conv_transpose",
     "{'stride': 2, 'padding': 1, " ON("wgmma") "}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 40, 7, 6], 'weight': [40, 72, 4, 4], 'out': [2, 72, "
     "14, 12]}, "
     "'strides': {'x': [1680, 1, 240, 40], 'weight': [1152, 1, 288, 72], 'out': [12096, 1, 864, "
     "72]}}",
     "wgmma"},
    {"matmul: conv, transposed to an odd size", "conv_transpose", "{'stride': 2}",
     "{'dtype': 'bf16', 'shapes': {'x': [3, 64, 17, 12], 'weight': [64, 24, 3, 3], 'bias': [24]}}",
     "pack"},
    {"matmul: conv, few channels", "conv", "{'stride': 2, 'padding': 3}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 3, 37, 45], 'weight': [72, 3, 7, 7], 'bias': [72]}}",
     "few_channels"},
    {"matmul: conv, an epilogue with subscripts", "conv",
     IN("f32", "'inputs': [{'name': 'shift'}, {'name': 'skip'}], 'epilogue': 'acc + shift[index(1) "
               "// 2] + skip'"),
     "{'shapes': {'x': [2, 5, 9, 7], 'weight': [6, 5, 3, 2], 'shift': [3], 'skip': [6, 1, 1]}}",
     "mma"},
    {"matmul: conv, patches with their channels first", "conv", "{'stride': 8, " ON("wgmma") "}",
     "{'dtype': 'bf16', 'shapes': {'x': [2, 3, 16, 24], 'weight': [40, 3, 8, 8]}}", "wgmma"},
    {"matmul: batch_invariant", "linear", "{'dtypes': ['bf16'], 'batch_invariant': true}", NULL,
     NULL},
    {0},
};

const family_tests matmul_tests = {.cases = cases, .delegate = "linear"};
