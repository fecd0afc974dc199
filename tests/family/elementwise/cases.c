#include "cases.h"

#include <stddef.h>

#define SPEC(fields) "{'kiln': 1, 'family': 'elementwise', " fields "}"
#define CAST(from, to)                                                                             \
    {                                                                                              \
        "cast from " from " to " to,                                                               \
            SPEC("'inputs': [{'name': 'x', 'dtype': '" from "'}],"                                 \
                 "'outputs': [{'name': 'out', 'dtype': '" to "', 'expr': 'x'}]"),                  \
            NULL, NULL, NULL                                                                       \
    }

static const char rotary[] = SPEC(
    "'inputs': [{'name': 'a'}, {'name': 'b'}, {'name': 'c', 'dtype': 'f32'},"
    "           {'name': 's', 'dtype': 'f32'}],"
    "'outputs': [{'name': 'p', 'expr': 'a * c - b * s'}, {'name': 'q', 'expr': 'b * c + a * s'}]");

static const char fused[] =
    SPEC("'inputs': [{'name': 'int'}, {'name': 'threadIdx'}, {'name': 'm', 'dtype': 'u8'}],"
         "'scalars': [{'name': 'k', 'default': 0.5}],"
         "'let': [{'name': 'g', 'expr': 'gelu_tanh(int * k) - tanh(threadIdx)'}],"
         "'outputs': [{'name': 'out', 'expr': 'where(m && g > 0, floor(4 * g), sin(g) / pi)'},"
         "            {'name': 'flag', 'dtype': 'u8', 'expr': '!(g <= k) || isnan(int)'}]");

static const char advance[] =
    SPEC("'inputs': [{'name': 'p', 'dtype': 'i64'}, {'name': 'q', 'dtype': 'i32'}],"
         "'scalars': [{'name': 'by', 'dtype': 'i64', 'default': 1}],"
         "'outputs': [{'name': 'next', 'dtype': 'i64', 'expr': 'where(q < p, p + by, -p * 3 - q)'},"
         "            {'name': 'held', 'dtype': 'u32', 'expr': 'clamp(p, q, maximum(q, 300))'}]");

static const char copy[] =
    SPEC("'inputs': [{'name': 'x'}], 'outputs': [{'name': 'out', 'expr': 'x'}]");

static const char constant[] =
    SPEC("'scalars': [{'name': 'v'}], 'outputs': [{'name': 'out', 'expr': 'v - inf * (v > 2)'}]");

static const char nibbles[] =
    SPEC("'inputs': [{'name': 'packed', 'dtype': 'u8', 'shape': ['n', 'half']}],"
         "'outputs': [{'name': 'out', 'dtype': 'i32', 'shape': ['n', '2 * half'],"
         " 'expr': 'packed[index(0), index(1) // 2] >> 4 * (index(1) % 2) & 15'}]");

#define SUBSCRIPT(name, subscript)                                                                 \
    {                                                                                              \
        "indexed: a row " name,                                                                    \
            SPEC("'dtypes': ['bf16'], 'inputs': [{'name': 'x', 'shape': ['...', 'w']}],"           \
                 "'scalars': [{'name': 'shift', 'dtype': 'i64'}], 'let': [{'name': 'i', 'expr': "  \
                 "'index(-1)'}],"                                                                  \
                 "'outputs': [{'name': 'out', 'shape': ['...', 'w'], 'expr': 'x[..., " subscript   \
                 "]'}]"),                                                                          \
            NULL, NULL, NULL                                                                       \
    }

static const kernel_case cases[] = {
    {"several outputs", rotary, "{'dtypes': ['bf16', 'f64']}", NULL, NULL},
    {"a fused spec with lets", fused, "{'dtypes': ['f16', 'f32']}", NULL, NULL},
    {"integers stay exact", advance, NULL, NULL, NULL},
    {"a copy keeps every bit", copy, "{'dtypes': ['f16', 'f32']}", NULL, NULL},
    {"no inputs", constant, "{'dtypes': ['bf16']}", NULL, NULL},
    CAST("f64", "bf16"),
    CAST("f64", "f16"),
    CAST("f32", "i32"),
    CAST("f16", "u8"),
    CAST("bf16", "i64"),
    CAST("f64", "u32"),
    CAST("i64", "bf16"),
    CAST("u8", "u8"),

    {"the general kernel", "where_bool", "{'tile': {'kernel': 'general'}}", NULL, NULL},
    {"the general kernel, two outputs", rotary, "{'tile': {'kernel': 'general'}}", NULL, NULL},
    {"the general kernel strides over its grid", "add", "{'tile': {'kernel': 'general'}}",
     "{'dtype': 'f32', 'shapes': {'a': [300, 257], 'b': [257]}}", "general"},
    {"the smallest tile", "sub", "{'dtypes': ['bf16'], 'tile': {'size': 32}}", NULL, NULL},
    {"a tile of odd vectors", "sub", "{'dtypes': ['f16'], 'tile': {'size': 576, 'threads': 96}}",
     NULL, NULL},
    {"the most threads", "sub", "{'dtypes': ['f32'], 'tile': {'size': 8192, 'threads': 1024}}",
     NULL, NULL},
    {"the most elements a thread", "sub",
     "{'dtypes': ['bf16'], 'tile': {'size': 2048, 'threads': 32}}", NULL, NULL},
    {"a transposed input on the stream kernel", "sub", "{'tile': {'kernel': 'stream'}}",
     "{'dtype': 'f32', 'shapes': {'a': [64, 72], 'b': [64, 72]}, 'strides': {'b': [1, 64]}}",
     "stream"},

    {"scalars as tensors", "sub", NULL, "{'shapes': {'a': [], 'b': []}}", "stream"},
    {"a 0-d input", "sub", NULL, "{'shapes': {'a': [], 'b': [3, 1111]}}", "stream"},
    {"an outer product", "sub", NULL, "{'shapes': {'a': [50, 1], 'b': [1, 64]}}", "stream"},
    {"an output larger than its inputs", "sub", NULL,
     "{'dtype': 'f16', 'shapes': {'a': [40], 'b': [40], 'out': [7, 40]}}", "stream"},
    {"rows that cross vectors", "sub", NULL, "{'shapes': {'a': [33, 77], 'b': [77]}}", "stream"},
    {"padded rows everywhere", "sub", NULL,
     "{'shapes': {'a': [33, 40], 'b': [33, 40], 'out': [33, 40]},"
     " 'strides': {'a': [48, 1], 'b': [-56, 1], 'out': [64, 1]}}",
     "stream"},
    {"all reversed", "sub", NULL,
     "{'shapes': {'a': [5000], 'b': [5000], 'out': [5000]},"
     " 'strides': {'a': [-1], 'b': [-1], 'out': [-1]}}",
     "stream"},
    {"all column-major", "sub", NULL,
     "{'dtype': 'f32', 'shapes': {'a': [70, 90], 'b': [70, 90], 'out': [70, 90]},"
     " 'strides': {'a': [1, 70], 'b': [1, 70], 'out': [1, 70]}}",
     "stream"},
    {"every other element", "sub", NULL,
     "{'dtype': 'bf16', 'shapes': {'a': [3000], 'b': [3000], 'out': [3000]},"
     " 'strides': {'a': [2], 'out': [3]}}",
     "stream"},
    {"each skew of a shifted input", "fma", NULL,
     "{'dtype': 'bf16', 'shapes': {'a': [4200], 'b': [4200], 'c': [4200]},"
     " 'offsets': {'a': 2, 'b': 5, 'c': 7}}",
     "stream"},
    {"a shifted input shorter than its head", "sub", NULL,
     "{'shapes': {'a': [9], 'b': [9]}, 'offsets': {'a': 1}}", "stream"},
    {"a shifted byte input", copy,
     "{'inputs': [{'name': 'x', 'dtype': 'u8'}], 'outputs': "
     "[{'name': 'out', 'dtype': 'u8', 'expr': 'x'}]}",
     "{'shapes': {'x': [9000], 'out': [9000]}, 'offsets': {'x': 14, 'out': 3}}", "stream"},
    {"outputs of different alignments", rotary, NULL,
     "{'dtype': 'f16', 'shapes': {'a': [999], 'b': [999], 'c': [999], 's': [999], 'q': [999]},"
     " 'offsets': {'q': 3}}",
     "stream"},
    {"interleaved halves of heads", rotary, NULL,
     "{'dtype': 'bf16', 'shapes': {'a': [5, 4, 32], 'b': [5, 4, 32], 'c': [5, 1, 32], 's': [5, 1, "
     "32],"
     " 'p': [5, 4, 32], 'q': [5, 4, 32]}, 'strides': {'a': [256, 64, 1], 'b': [256, 64, 1],"
     " 'p': [256, 64, 1], 'q': [256, 64, 1]}}",
     "stream"},
    {"twelve axes", "sub", NULL,
     "{'dtype': 'f32', 'shapes': {'a': [2, 1, 2, 1, 3, 1, 2, 1, 2, 1, 2, 1],"
     " 'b': [1, 2, 1, 2, 1, 2, 1, 3, 1, 2, 1, 2]}}",
     "stream"},
    {"a batch past the limit of grid y", "sub", NULL,
     "{'dtype': 'f16', 'shapes': {'a': [65537, 2, 2], 'b': [65537, 1, 2]}}", "stream"},

    {"a transposed input", "sub", NULL,
     "{'shapes': {'a': [128, 192], 'b': [128, 192]}, 'strides': {'b': [1, 128]}}", "transpose"},
    {"a transposed input in half vectors", "sub", NULL,
     "{'dtype': 'f16', 'shapes': {'a': [2, 72, 100], 'b': [72, 100]}, 'strides': {'b': [1, 72]}}",
     "transpose"},
    {"a transposed output", "sub", NULL,
     "{'shapes': {'a': [63, 129], 'b': [63, 129], 'out': [63, 129]}, 'strides': {'out': [1, 63]}}",
     "transpose"},
    {"a transposed mask beside a broadcast row and column", fused, NULL,
     "{'dtype': 'f32', 'shapes': {'int': [72], 'threadIdx': [80, 1], 'm': [80, 72]},"
     " 'strides': {'m': [1, 80]}}",
     "transpose"},
    {"a reversed, spread and transposed input", "sub", NULL,
     "{'dtype': 'f32', 'shapes': {'a': [65, 70], 'b': [65, 70]}, 'strides': {'b': [-2, -140]}}",
     "transpose"},
    {"three channels last are gathered", copy, NULL,
     "{'dtype': 'f16', 'shapes': {'x': [2, 3, 40, 31]}, 'strides': {'x': [3720, 1, 93, 3]}}",
     "stream"},
    {"five channels first are gathered", copy, NULL,
     "{'dtype': 'f16', 'shapes': {'x': [2, 301, 5]}, 'strides': {'x': [1505, 1, 301]}}", "stream"},
    {"channels last to first", copy, "{'tile': {'kernel': 'transpose'}}",
     "{'dtype': 'f16', 'shapes': {'x': [2, 3, 40, 31]}, 'strides': {'x': [3720, 1, 93, 3]}}",
     "transpose"},
    {"channels first to last", copy, NULL,
     "{'dtype': 'f32', 'shapes': {'x': [2, 300, 12]}, 'strides': {'x': [3600, 1, 300]}}",
     "transpose"},
    {"three axes reversed, and a third order", "fma", NULL,
     "{'dtype': 'bf16', 'shapes': {'a': [40, 6, 48], 'b': [40, 6, 48], 'c': [40, 6, 48]},"
     " 'strides': {'a': [1, 40, 240], 'b': [288, 1, 6]}}",
     "transpose"},
    {"a small transposing tile", "sub", "{'tile': {'size': 128, 'threads': 32}}",
     "{'dtype': 'bf16', 'shapes': {'a': [40, 56], 'b': [40, 56]}, 'strides': {'b': [1, 40]}}",
     "transpose"},

    {"indexed: 4-bit unpacking", nibbles, NULL, NULL, NULL},
    {"indexed: 4-bit unpacking to bf16", nibbles, "{'out_dtype': 'bf16'}",
     "{'shapes': {'packed': [9, 64]}}", "indexed"},
    {"indexed: on the general kernel", "rotary",
     "{'dtypes': ['f16'], 'tile': {'kernel': 'general'}}", NULL, NULL},
    {"indexed: heads share their angles", "rotary", NULL,
     "{'shapes': {'x': [5, 7, 64], 'positions': [5, 1], 'frequencies': [16]}}", "indexed"},
    {"indexed: heads first, in pairs", "rotary_interleaved", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [2, 6, 9, 32], 'positions': [9], 'frequencies': [12]}}",
     "indexed"},
    {"indexed: halves that meet within a vector", "rotary", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [5, 6, 48], 'positions': [5, 1], 'frequencies': [21]}}",
     "indexed"},
    {"indexed: a border round channels last", "pad", NULL,
     "{'dtype': 'f16', 'shapes': {'x': [2, 16, 5, 6], 'out': [2, 16, 7, 9]}, 'scalars': {'left': "
     "1, 'right': 2, 'top': 2}, 'strides': {'x': [480, 1, 96, 16], 'out': [1008, 1, 144, 16]}}",
     "indexed"},
    {"indexed: a border round bands of unaligned rows", "pad", NULL,
     "{'dtype': 'f16', 'shapes': {'x': [13, 39, 42]}, 'scalars': {'left': 1, 'right': 2, 'top': 2, "
     "'value': 3}}",
     "indexed"},
    {"indexed: a border round layers, of which the last is short", "pad",
     "{'tile': {'size': 1024, 'threads': 32}}",
     "{'dtype': 'bf16', 'shapes': {'x': [61, 3, 34]}, 'scalars': {'left': 1, 'right': 2, 'top': 2, "
     "'value': 3}, 'offsets': {'x': 1}}",
     "indexed"},
    {"indexed: a border round layers of bands", "pad", "{'tile': {'size': 1024, 'threads': 64}}",
     "{'dtype': 'f32', 'shapes': {'x': [15, 130, 17]}, 'scalars': {'left': 2, 'bottom': 1}}",
     "indexed"},
    {"indexed: a border round nothing", "pad", NULL,
     "{'dtype': 'u8', 'shapes': {'x': [3, 0, 70]}, 'scalars': {'left': 5, 'top': 2, 'value': 7}}",
     "indexed"},
    {"indexed: a gather along the first axis", "gather", "{'axis': 0}",
     "{'dtype': 'i16', 'shapes': {'x': [90, 3, 40], 'index': [7, 3, 40]}}", "indexed"},
    {"indexed: dropout in place", "dropout", NULL,
     "{'dtype': 'bf16', 'shapes': {'x': [3, 1001], 'seed': []}, 'offsets': {'x': 3}}", "indexed"},
    {"indexed: a tile of odd vectors", "pad",
     "{'dtypes': ['f32'], 'tile': {'size': 192, 'threads': 32}}", NULL, NULL},
    SUBSCRIPT("reversed", "w - 1 - i"),
    SUBSCRIPT("every other one", "2 * i + 1"),
    SUBSCRIPT("rolled", "(i + shift) % w"),
    SUBSCRIPT("repeated in blocks", "i // 4 + (i & 3) * (shift > 0)"),
    SUBSCRIPT("reflected", "where(i <= shift, w + i, i) - w * (i >= w // 3)"),
    SUBSCRIPT("near the end of i64", "(i + 0x7ffffffffffffff4) % w"),
    SUBSCRIPT("through a second load", "abs(i64(x[..., i >> 1] * 9))"),
    {"indexed: counters off the blocks of four",
     SPEC("'dtypes': ['f32'], 'scalars': [{'name': 'offset', 'dtype': 'i64'}], 'outputs': "
          "[{'name': 'out', 'expr': 'random(-5, offset + index(-1)) + extent() + index(0)'}]"),
     NULL, NULL, NULL},
    {"long functions out of line",
     SPEC("'dtypes': ['f32'], 'inputs': [{'name': 'x'}], 'outputs': [{'name': 'out', 'expr': "
          "'sin(x) + sin(2 * x) + cos(x) + tanh(x) + erf(x) + atan2(x, 2) + x // 3 + atan(x)'}]"),
     NULL, NULL, NULL},
    {0},
};

const family_tests elementwise_tests = {
    .cases = cases, .in_one_dtype = "unpack_", .delegate = "swiglu", .plain_rank = 1};
