/* Quantised factors: what a spec's key "quantized" says, and the tensors that it adds. An element
 * means ((code - zero) * scale + offset) * global_scale. */
#pragma once

#include "plan/call.h"
#include "spec/load.h"
#include "templates/matmul/params.h"

typedef struct format_facts {
    const char *name;
    kiln_dtype stored;
    int bits; /* of a code; two codes of 4 share a byte, the even k in the low nibble */
    double default_zero;
} format_facts;

extern const format_facts format_table[FORMAT_END];

/* The tensors that come with a factor's codes, in the order of their operands. */
enum { SCALE, ZERO, OFFSET, GLOBAL_SCALE, COMPANION_END };

typedef struct quantization {
    code_format format; /* FORMAT_PLAIN: the factor is not quantised */
    bool k_first;       /* its last two axes are [k, rows], as matmul's b has them */
    /* How many of its rows, and how much of its k, share a scale; 0 is all. */
    int64_t block_rows, block_k;
    double zero;                /* 0 when it is a tensor */
    int tensors[COMPANION_END]; /* their numbers among the operands; 0 for one that is absent */
} quantization;

/* Reads one factor's entry of "quantized", which may be NULL. It sets the dtype of that operand,
 * and adds its companions as inputs. */
kiln_status quantization_read(spec_reader *reader, const cJSON *node, int factor, bool k_first,
                              quantization *read);

/* The shape to which a companion broadcasts, for a factor of this logical shape. */
kiln_tensor companion_shape(const quantization *of, int companion, const kiln_tensor *factor);
/* Refuses a companion that does not. */
kiln_status quantization_check(const call *bound, const quantization *of,
                               const kiln_tensor *factor);

static inline int codes_a_byte(const quantization *of) {
    return format_table[of->format].bits == 4 ? 2 : 1;
}
static inline bool format_is_fp8(code_format format) {
    return format == FORMAT_E4M3 || format == FORMAT_E5M2;
}
/* Whether a zero point or an offset may be left once decoding has taken `taken` off each code. */
static inline bool leaves_offsets(const quantization *of, double taken) {
    return of->zero != taken || of->tensors[ZERO] || of->tensors[OFFSET];
}
/* Whether an element is its code times scales, and no more. */
static inline bool is_symmetric(const quantization *of) { return !leaves_offsets(of, 0); }
/* An outer scale is the same all along k, so it multiplies the finished sum, in the epilogue. The
 * other companions are inner ones, which the main loop applies. */
static inline bool is_outer_scale(const quantization *of, int companion) {
    return companion == GLOBAL_SCALE ||
           (companion == SCALE && of->block_k == 0 && !of->tensors[OFFSET]);
}
static inline bool has_inner_scale(const quantization *of) {
    return of->format && !is_outer_scale(of, SCALE);
}

/* The value of a code, and of an element of a scale, where u8 stands for e8m0. `index` is the
 * code's k. */
double code_load(code_format format, const char *byte, int64_t index);
double scale_load(kiln_dtype dtype, const char *at);

/* Writes made-up codes or companions that keep a product in the range of f16. False for the
 * tensors that `of` has no part in, and for those that any random numbers suit. */
bool quantization_fill(const quantization *of, int factor, int index, const kiln_tensor *host,
                       uint64_t *random);

#define QUANTIZATION_SCHEMA                                                                        \
    "{'type': ['object', 'null'], 'additionalProperties': false, 'properties': {"                  \
    "'format': {'enum': ['f8_e4m3', 'f8_e5m2', 'i8', 'u4', 'f4_e2m1', null]},"                     \
    "'block': {'type': ['array', 'null'], 'minItems': 2, 'maxItems': 2,"                           \
    " 'items': {'type': 'integer', 'minimum': 0, 'maximum': 1073741824}},"                         \
    "'scale_dtype': {'enum': ['f32', 'f16', 'bf16', 'f8_e4m3', 'e8m0', null]},"                    \
    "'zero': {'type': ['number', 'boolean', 'null'], 'minimum': -65504, 'maximum': 65504},"        \
    "'offset': {'type': ['boolean', 'null']}, 'global_scale': {'type': ['boolean', 'null']}}}"
