// What the host shares with the sampling kernel, besides what every row kernel has.
#pragma once

#include "templates/device/row_params.h"

enum { LOGITS, SEED, OFFSET, TOP_K, TEMPERATURE, TOP_P, MIN_P, DRAWN };

enum { FILTERS_BYTES = 16, LISTED_BYTES = 8 /* a logit and its id */ };

typedef struct SamplingParams {
    i64 index_bits;               // enough for any id
    i64 list_offset, list_length; // in shared memory: a block's tokens for top-k
    i64 rounding; // sums of weights in f32 and in integers differ by less, in 2^-22 of their total
} SamplingParams;

// The random numbers are SplitMix64's. A row's seed and offset choose its stream, and token i takes
// the high 32 bits of that stream's number i.
SHARED_FUNCTION u64 stream_number(u64 stream, u64 index) {
    u64 bits = stream + (index + 1) * 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}
SHARED_FUNCTION u64 row_stream(u64 seed, u64 offset) {
    return stream_number(stream_number(seed, 0), offset);
}
