/* A model's weights on the device, and how they get there from a Hugging Face folder. A failure
 * ends the program, and memory lasts until then. */
#pragma once

#include "../common/common.h"

/* ---- ops.c ---- */

enum { MOST_ARGUMENTS = 16, LONGEST_NAME = 256 };

/* Stands for an operand that a call leaves out. */
#define ABSENT ((kiln_tensor){0})
#define T(name, tensor) KILN_TENSOR(name, (kiln_tensor[]){tensor})
#define RUN_WITH(spec, fields, ...) run(spec, fields, (kiln_arg[MOST_ARGUMENTS]){__VA_ARGS__})
#define RUN(spec, ...) RUN_WITH(spec, "", __VA_ARGS__)

typedef struct text {
    char text[LONGEST_NAME];
} text;

__attribute__((format(printf, 1, 2))) text format_text(const char *format, ...);
static inline bool is_present(kiln_tensor tensor) { return tensor.dtype != KILN_NO_DTYPE; }
static inline int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

/* In a dry run, each call gets its kernel and is not launched. */
void start_ops(const char *specs_folder, bool batch_invariant, bool dry_run);
/* `spec` is a built-in or a file of that folder. `fields` override it, as in "\"k\": 8". */
void run(const char *spec, const char *fields, const kiln_arg args[MOST_ARGUMENTS]);

/* ---- The model ---- */

enum { NO_WINDOW = INT32_MAX }; /* longer than any text */

typedef struct weight_format {
    kiln_dtype codes; /* fp8, i8, or u8 for two codes of 4 bits; none: it is not quantised */
    kiln_dtype scale;
    int64_t block[2]; /* the rows and columns that share a scale; 0: all */
    bool has_zero;
} weight_format;

/* Whether the tensor cores can multiply it by activations of its own width. */
static inline bool takes_8_bits(weight_format format) {
    return format.codes && format.codes != KILN_U8 && !format.has_zero;
}

/* With experts, each tensor has a leading axis of them. */
typedef struct matrix {
    weight_format format;
    kiln_tensor weight, scale, zero, bias;
    kiln_tensor order; /* in act-order, the column of x that each of the weight's multiplies */
} matrix;

/* Linear layers of one input, with their outputs side by side. Those that are stored alike are
 * fused into a single part. */
typedef struct projection {
    int count;
    matrix parts[3];
} projection;

typedef struct decoder_layer {
    int64_t window; /* how many keys a query sees, its own included */
    bool has_experts;
    kiln_tensor attention_norm, mlp_norm;
    kiln_tensor head_norms;   /* [query heads then key heads, head size] */
    kiln_tensor cache_scales; /* of an fp8 cache: [key heads then value heads] */
    projection qkv, out, router, gate_up, down;
} decoder_layer;

typedef struct model {
    kiln_dtype dtype, cache_dtype;
    int64_t vocabulary, width, inner_width, heads, kv_heads, head_size, layer_count;
    int64_t experts, experts_per_token, expert_width;
    bool normalizes_shares; /* those of a token's experts add up to 1 */
    bool has_head_norms, qkv_bias, out_bias, mlp_bias, tied;
    bool quantizes_activations;
    bool has_8_bits, has_act_order, has_unfused; /* in any projection */
    int64_t most_groups; /* of scales in a row of any weight; 0: none is quantised */
    double eps;
    int64_t *stops; /* the tokens that end a text */
    int stop_count;
    kiln_tensor embedding, frequencies, norm;
    projection unembedding;
    decoder_layer *layers;
} model;

/* ---- load.c ---- */

typedef struct load_options {
    kiln_dtype dtype;    /* none: that of the weights */
    kiln_dtype quantize; /* the codes that plain weights become as they load, if any */
    int64_t group_size;  /* of 4-bit codes */
    bool quantize_activations, fp8_cache, random_weights;
} load_options;

model load_model(const char *folder, const load_options *options);
