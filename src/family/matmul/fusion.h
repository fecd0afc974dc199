/* What a language model does on either side of a product: the norm of x before it, and after it the
 * rotary embedding and the write to the cache. */
#pragma once

#include "family/matmul/matmul.h"

/* Reads the keys, and adds the tensors that are read. */
kiln_status fusion_read_inputs(spec_reader *reader, matmul_settings *settings);
/* After `out`: adds the cache, and then `eps` as the first scalar. */
kiln_status fusion_add_rest(spec *op);
kiln_status fusion_infer(const call *bound, const matmul_shapes *logical, kiln_tensor *shapes);

static inline int cache_index(const spec *op) { return op->input_count + 1; }

enum { AXIS_PAGE, AXIS_PLACE, AXIS_KIND, AXIS_HEAD, AXIS_ELEMENT, CACHE_RANK };

/* With `qkv`. The output's heads are the queries', then the keys', then the values'. */
typedef struct qkv_sizes {
    int64_t head_size, slots;
    int64_t first_key, first_value, heads;
} qkv_sizes;

qkv_sizes qkv_sizes_of(const call *bound);

/* The bytes of the cache that a call of so many rows leaves alone. */
double fusion_idle_bytes(const call *bound, int64_t rows);
/* No slot twice, and some rows with none. With `special`, some are bad. */
void fusion_fill_slots(const call *bound, const kiln_tensor *host, bool special, uint64_t *random);

/* ---- For the reference ---- */

/* Normalises a row of x in place, and says how far from each element a kernel's may be. */
void normalize_row(const call *bound, int64_t k, double *row, double *doubts);
/* Widens the sum of products of such a row and a row of the weight. */
void doubt_sum(estimate *sum, int64_t k, const double *doubts, const double *weights);
/* Stores one head of the output's row at `index`, from its epilogue's values, which it uses up. */
void store_head(reference_run *run, const int64_t *index, int64_t head, estimate *values);
