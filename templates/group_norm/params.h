// What the host shares with the kernel of group_norm.
#pragma once

#include "templates/device/params.h"

// The first inputs. The epilogue's own follow, then the output, and eps is the first scalar.
enum { X, WEIGHT, BIAS, FIRST_EPILOGUE_INPUT };

// The array `axes`. A unit is the groups of one sample that a block takes together. Its items are
// what a thread walks, one vector each.
enum { LANE_AXIS, COLUMN_AXIS, UNIT_AXIS, BATCH_AXIS, ITEM_AXES };

enum { MOST_THREADS = 512 };

#define GROUP_NORM_CONSTANTS(X)                                                                    \
    X(SLAB)   /* a thread keeps its channels, whose groups may differ */                           \
    X(WIDTH)  /* elements a vector */                                                              \
    X(UNROLL) /* items that a thread asks for at once */                                           \
    X(RANK)   /* of the items; 0 for `rank` */                                                     \
    X(WIDE)   /* offsets need 64 bits */                                                           \
    X(BLOCKS) /* of MOST_THREADS, whose registers must fit an SM */

typedef struct GroupNormParams {
    void *partials; // a mean and a variance for each [sample, group, split]
    i64 jobs;       // samples * units * splits
    Divisor splits;
    i64 items, span, rank;       // split s takes `span` items from s * span on
    i64 measured, measured_span; // the splits and the span of the launch that measures
    Divisor columns, channels;   // of a slab, and of each of its groups; for 32 bits
    i32 groups;                  // of a unit
    i32 rows;                    // of threads, each as many as there are columns
    i32 team_bits;               // 2^team_bits threads merge a group's moments
    i32 measures, writes;        // both, or one in each of two launches
    i32 given;                   // the weight and the bias, one bit an operand
} GroupNormParams;

// Shared memory has so many reals for each thread: 3 for a team's moments, 2 for a group's mean and
// scale, and in a slab 1 for a row's count and 2 for each lane's moments.
SHARED_FUNCTION int shared_reals(int slab, int width) { return 5 + (slab ? 1 + 2 * width : 0); }
