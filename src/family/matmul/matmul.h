/* Matmul: batched or routed products and convolutions with an epilogue, on operands in plain or
 * tiled storage, or quantised. */
#pragma once

#include "family/family.h"
#include "family/matmul/quantization.h"
#include "spec/window.h"

enum { MAX_EPILOGUE_INPUTS = 8, MAX_FUSED_TENSORS = 6 };
enum { MAX_MATRICES = MAX_EPILOGUE_INPUTS + 4 + MAX_FUSED_TENSORS };
enum { MAX_LEVELS = 5 };

/* Edges over an operand's last `axes` axes, outermost level first. */
typedef struct tiling {
    int levels, axes;
    int64_t edges[MAX_LEVELS][KILN_MAX_RANK / 2];
} tiling;

typedef struct matmul_settings {
    bool linear; /* the factors are x and weight, and there may be a bias */
    bool tf32, gated;
    bool conv, transposed;
    window_keys window; /* of a convolution */
    int64_t groups;
    routing_kind routing;
    tiling tilings[MAX_OPERANDS];
    quantization quantized[2]; /* of A and B */
    int first_companion;       /* the number that follows the epilogue's inputs */
    int first_fused;           /* and the one that follows the companions */
    int norm_weight, rotary;   /* the numbers of that tensor and of `cos`; 0 if there is none */
    bool head_norm;
} matmul_settings;

static inline const matmul_settings *matmul_of(const spec *op) { return op->settings; }
/* The first tensor that the epilogue reads: a linear op's bias. */
static inline int bias_index(const spec *op) {
    return FACTORS + (matmul_of(op)->routing != NOT_ROUTED);
}
static inline bool has_quantized_factor(const spec *op) {
    return matmul_of(op)->first_companion < matmul_of(op)->first_fused;
}
/* Whether only the norm or the rotary embedding reaches a tensor. */
static inline bool is_fused_tensor(const spec *op, int tensor) {
    return tensor >= matmul_of(op)->first_fused && tensor < op->tensor_count &&
           tensor != op->input_count;
}

extern const spec_key matmul_keys[];
kiln_status matmul_read(spec_reader *reader);

kiln_status tiling_read(const json_source *source, const cJSON *node, tiling *read);
/* From the shape that a tensor is passed in to the one that it stands for, and back. */
kiln_status tiling_logical(const tiling *storage, const kiln_tensor *physical,
                           kiln_tensor *logical);
kiln_status tiling_physical(const tiling *storage, const kiln_tensor *logical,
                            kiln_tensor *physical);
/* The product of all levels' edges along the axis so far from the end; 1 for the last. */
int64_t tiling_span(const tiling *storage, int from_end);

/* The logical shapes of a call. */
typedef struct matmul_shapes {
    kiln_tensor a, b, out;
    int64_t n, k;   /* in a gated op, n counts both halves of the weight */
    int64_t groups; /* 1, unless the op is routed */
} matmul_shapes;

kiln_status matmul_shapes_of(const call *bound, matmul_shapes *shapes);
kiln_status matmul_infer(const call *bound, kiln_tensor *shapes);

extern const tile_form matmul_tiles, quantized_tiles;
extern const tile matmul_fallback_tiles[], quantized_fallback_tiles[];
bool quantized_plan(const call *bound, const target *gpu, plan *made);
bool matmul_plan(const call *bound, const target *gpu, plan *made);
kiln_status matmul_reference(reference_run *run);

void matmul_typical(sampler *from);
void matmul_usual(sampler *from);
void matmul_awkward(sampler *from);
