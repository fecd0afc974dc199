/* Rows of cases.c for the wgmma kernels of quantised factors. */

#define FACTOR(name, format, fields) "'" name "': {'format': '" format "', " fields "}"
#define BOTH_IN(format, of_x, of_weight)                                                           \
    "'quantized': {" FACTOR("x", format, of_x) ", " FACTOR("weight", format, of_weight) "}"
#define WEIGHT(format, fields) "'quantized': {" FACTOR("weight", format, fields) "}"
#define BLOCK(rows, k) "'block': [" #rows ", " #k "]"
#define SCALES_IN(dtype) ", 'scale_dtype': '" dtype "'"
#define WGMMA(values) ", 'tile': {'kernel': 'wgmma', " values "}"
#define WHOLE(m, n) "'m': " #m ", 'n': " #n ", 'split_k': 1"
#define SHAPES(m, k, n, stored, others)                                                            \
    "{'shapes': {'x': [" #m ", " #k "], 'weight': [" #n ", " #stored "], " others "}}"
#define X_SCALE(rows, blocks) "'x_scale': [" #rows ", " #blocks "], "
#define OF_WEIGHT(name, rows, blocks) "'weight_" name "': [" #rows ", " #blocks "]"
#define SCALE(rows, blocks) OF_WEIGHT("scale", rows, blocks)

{"matmul: quantized wgmma, fp8 in blocks on awkward calls", "linear",
 IN("bf16", BOTH_IN("f8_e4m3", BLOCK(1, 128), BLOCK(128, 128)) WGMMA(WHOLE(64, 64))), NULL, NULL},
{"matmul: quantized wgmma, fp8 in blocks, in two halves", "linear",
 IN("bf16", BOTH_IN("f8_e4m3", BLOCK(1, 128), BLOCK(128, 128))
    WGMMA(WHOLE(128, 256) ", 'cluster': 2")),
 SHAPES(200, 688, 600, 688, X_SCALE(200, 6) SCALE(5, 6) ", 'bias': [600]"), "scaled_wgmma"},
{"matmul: quantized wgmma, fp8 in blocks that tiles straddle", "linear",
 IN("f16", BOTH_IN("f8_e5m2", BLOCK(1, 256) SCALES_IN("e8m0"), BLOCK(128, 128) SCALES_IN("bf16"))
    WGMMA(WHOLE(64, 112) ", 'k': 256, 'stages': 2")),
 SHAPES(17, 1168, 600, 1168, X_SCALE(17, 5) SCALE(5, 10)), "scaled_wgmma"},
{"matmul: quantized wgmma, fp8 with a scale for each column's group", "linear",
 IN("f32", BOTH_IN("f8_e4m3", BLOCK(1, 128), BLOCK(1, 128)) WGMMA(WHOLE(256, 128))),
 SHAPES(260, 400, 130, 400, X_SCALE(260, 4) SCALE(130, 4)), "scaled_wgmma"},
{"matmul: quantized wgmma, vectors of scales, in which a split starts", "linear",
 IN("bf16", BOTH_IN("f8_e4m3", BLOCK(1, 128), BLOCK(128, 128))
    WGMMA("'m': 64, 'n': 128, 'stages': 5, 'split_k': 6")),
 SHAPES(40, 1424, 130, 1424, X_SCALE(40, 12) SCALE(2, 12)), "scaled_wgmma"},
{"matmul: quantized wgmma, vectors of scales and zero points", "linear",
 IN("bf16", WEIGHT("u4", BLOCK(1, 128) SCALES_IN("bf16") ", 'zero': true")
    WGMMA("'m': 16, 'n': 64, 'k': 128, 'split_k': 6")),
 SHAPES(17, 1952, 70, 976, SCALE(70, 16) ", " OF_WEIGHT("zero", 70, 16)), "mixed_wgmma"},
{"matmul: quantized wgmma, vectors of MXFP4's scales", "linear",
 IN("bf16", WEIGHT("f4_e2m1", BLOCK(1, 32) SCALES_IN("e8m0"))
    WGMMA(WHOLE(16, 64) ", 'k': 128, 'stages': 3")),
 SHAPES(17, 768, 70, 384, SCALE(70, 24)), "mixed_wgmma"},
{"matmul: quantized wgmma, fp8 by rows, to fp8", "linear",
 IN("bf16", BOTH_IN("f8_e4m3", BLOCK(1, 0), BLOCK(1, 0)) ", 'out_dtype': 'f8_e4m3'"
    WGMMA(WHOLE(128, 160))),
 SHAPES(130, 272, 336, 272, X_SCALE(130, 1) SCALE(336, 1) ", 'bias': [336]"), "scaled_wgmma"},
{"matmul: quantized wgmma, e4m3 by e5m2 in batches, split", "matmul",
 IN("bf16", "'quantized': {" FACTOR("a", "f8_e4m3", BLOCK(0, 0)) ", "
    FACTOR("b", "f8_e5m2", BLOCK(128, 24)) "}" WGMMA("'m': 192, 'n': 64, 'split_k': 2")),
 "{'shapes': {'a': [2, 150, 400], 'b': [2, 400, 70], 'a_scale': [2, 1, 1], 'b_scale': [2, 4, 3]}}",
 NULL},
{"matmul: quantized wgmma, i8 sums exactly", "linear",
 IN("f32", BOTH_IN("i8", BLOCK(1, 0), BLOCK(1, 0)) WGMMA(WHOLE(128, 256))),
 SHAPES(130, 1040, 260, 1040, X_SCALE(130, 1) SCALE(260, 1)), "wgmma"},
{"matmul: quantized wgmma, i8 sums exactly when split", "linear",
 IN("f32", BOTH_IN("i8", BLOCK(0, 0), BLOCK(1, 0)) WGMMA("'split_k': 3")),
 SHAPES(32, 4112, 70, 4112, X_SCALE(1, 1) SCALE(70, 1)), "wgmma"},
{"matmul: quantized wgmma, i8 in groups", "linear",
 IN("bf16", BOTH_IN("i8", BLOCK(1, 64), BLOCK(1, 32) SCALES_IN("f16")) WGMMA(WHOLE(64, 128))),
 SHAPES(40, 336, 140, 336, X_SCALE(40, 6) SCALE(140, 11)), "scaled_wgmma"},
{"matmul: quantized wgmma, u4 with zero points on awkward calls", "linear",
 IN("f16", WEIGHT("u4", BLOCK(1, 128) SCALES_IN("f16") ", 'zero': true") WGMMA(WHOLE(32, 64))),
 NULL, NULL},
{"matmul: quantized wgmma, u4 in groups of 128", "linear",
 IN("bf16", WEIGHT("u4", BLOCK(1, 128) SCALES_IN("bf16")) WGMMA(WHOLE(128, 128) ", 'cluster': 2")),
 SHAPES(150, 800, 330, 400, SCALE(330, 7) ", 'bias': [330]"), "mixed_wgmma"},
{"matmul: quantized wgmma, u4 with offsets, split", "linear",
 IN("bf16", WEIGHT("u4", BLOCK(1, 32) ", 'zero': 0, 'offset': true")
    WGMMA("'m': 16, 'n': 128, 'k': 256, 'split_k': 2")),
 SHAPES(19, 1120, 133, 560, SCALE(133, 35) ", " OF_WEIGHT("offset", 133, 35)), "mixed_wgmma"},
{"matmul: quantized wgmma, u4 in groups of 16 with an epilogue", "linear",
 IN("f16", WEIGHT("u4", BLOCK(4, 16) ", 'zero': 7.5") ", 'inputs': [{'name': 'skip'}],"
    " 'epilogue': 'relu(acc) + skip'" WGMMA(WHOLE(48, 192))),
 SHAPES(50, 288, 202, 144, SCALE(51, 18) ", 'skip': [50, 202]"), "mixed_wgmma"},
{"matmul: quantized wgmma, MXFP4", "linear",
 "{'dtypes': ['bf16', 'f16'], " WEIGHT("f4_e2m1", BLOCK(1, 32) SCALES_IN("e8m0"))
 WGMMA(WHOLE(64, 128) ", 'stages': 2") "}",
 SHAPES(70, 608, 140, 304, SCALE(140, 19)), "mixed_wgmma"},
{"matmul: quantized wgmma, NVFP4", "linear",
 "{'dtypes': ['bf16', 'f16'], "
 WEIGHT("f4_e2m1", BLOCK(1, 16) SCALES_IN("f8_e4m3") ", 'global_scale': true")
 WGMMA(WHOLE(32, 128) ", 'k': 256") "}",
 SHAPES(33, 864, 140, 432, SCALE(140, 54) ", " OF_WEIGHT("global_scale", 1, 1)), "mixed_wgmma"},
{"matmul: quantized wgmma, fp8 weights by rows, to fp8", "linear",
 IN("bf16", WEIGHT("f8_e4m3", BLOCK(1, 0)) ", 'out_dtype': 'f8_e5m2'" WGMMA(WHOLE(256, 128))),
 SHAPES(260, 400, 131, 400, SCALE(131, 1)), "mixed_wgmma"},
{"matmul: quantized wgmma, fp8 weights in blocks", "linear",
 IN("f16", WEIGHT("f8_e4m3", BLOCK(128, 128)) WGMMA(WHOLE(64, 128) ", 'cluster': 4")),
 SHAPES(70, 400, 300, 400, SCALE(3, 4)), "mixed_wgmma"},
{"matmul: quantized wgmma, i8 weights with a zero point for each row", "linear",
 "{'dtypes': ['bf16', 'f16'], " WEIGHT("i8", BLOCK(1, 0) ", 'zero': true") WGMMA(WHOLE(16, 64)) "}",
 SHAPES(20, 400, 70, 400, SCALE(70, 1) ", " OF_WEIGHT("zero", 70, 1)), "mixed_wgmma"},
{"matmul: quantized wgmma, the first factor alone, in batches", "matmul",
 IN("f16", "'quantized': {" FACTOR("a", "f8_e5m2", BLOCK(1, 64)) "}" WGMMA(WHOLE(32, 64))),
 "{'shapes': {'a': [2, 70, 208], 'b': [2, 208, 40], 'a_scale': [2, 70, 4]}}", NULL},
