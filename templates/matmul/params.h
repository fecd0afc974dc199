// What the host shares with the matmul kernels. They see A as [m, k] and B as [n, k], so B's rows
// are the output's columns. The host may have swapped the two, and transposed the other tensors to
// match.
//
// Every kernel has MatmulParams, and the arrays `arguments`, `matrices` (a MatrixLayout for each
// tensor) and `modes`.
#pragma once

#include "templates/device/hopper_params.h"

// The first tensors are the two factors, then a routed op's starts or ids, and then a linear op's
// bias. The epilogue's inputs follow, and then the output.
enum { A, B, FACTORS, ROUTING = FACTORS };

// How the rows of A choose their B. The batch axis of B, of its scales and of the bias then counts
// groups, and the other tensors have none.
typedef enum routing_kind {
    NOT_ROUTED,
    BY_STARTS,  // each group is a run of rows
    BY_IDS,     // each row names its group, and kernels take the rows in the order of their groups
    ROW_BY_ROW, // the same call as a kernel sees it that gives each row tiles of its own
} routing_kind;

// What a factor's elements are. A quantised factor's scales, zero points and offsets are tensors
// too, between the epilogue's inputs and the output.
typedef enum code_format {
    FORMAT_PLAIN,
    FORMAT_E4M3,
    FORMAT_E5M2,
    FORMAT_I8,
    FORMAT_U4,
    FORMAT_E2M1,
    FORMAT_END
} code_format;

#define MATMUL_CONSTANTS(X)                                                                        \
    X(THREADS)                                                                                     \
    X(TILE_M)                                                                                      \
    X(TILE_N)                                                                                      \
    X(TILE_K) /* the depth of a k-block */                                                         \
    X(WIDE)   /* indices have 64 bits */                                                           \
    X(SPLIT)  /* split-K: a block leaves partials, and finish.cu applies the epilogue */           \
    X(ROUTED) /* a routing_kind */                                                                 \
    X(GATED) /* B's rows are taken in pairs, one from each half, and each pair gives one output */ \
    X(WINDOWED)  /* A is the windows of a convolution, which threads gather */                     \
    X(IM2COL)    /* 0; or TMA loads those windows, over so many spatial axes */                    \
    X(HALO)      /* 0; or the height of a filter whose rows share the loads of halo_loader.cu */   \
    X(LINEAR)    /* the op has a bias */                                                           \
    X(HAS_BIAS)  /* 1: it was given; 0: it was left out; -1: its address says which */             \
    X(NESTED)    /* a bit for each tensor whose rows or columns may have inner modes */            \
    X(A_K_MAJOR) /* neighbours along k are neighbours in memory */                                 \
    X(B_K_MAJOR)                                                                                   \
    X(SWAPPED)      /* A is the second factor, and one of them is quantised */                     \
    X(OUTER_SCALES) /* a bit for each tensor that multiplies the sums, before the bias */          \
    X(NORM)   /* 0; or the kernel normalises A's rows, and this tensor is the norm's weight */     \
    X(ROTARY) /* 0; or it applies the rotary embedding, whose tensors start with this one */

// An index reaches memory through a layout: a list of modes, innermost first. Each mode takes the
// index modulo its extent, times its stride, and passes on the quotient. That covers plain strides,
// tiled storage and batches alike. In a matrix of 24 columns stored as 8 by 8 tiles, the rows have
// the modes (8, 8) and (any, 192), so row 11 starts at 3 * 8 + 1 * 192.
typedef struct Mode {
    i64 extent, stride;
} Mode;

typedef struct Layout {
    i64 stride;       // of the outermost mode, which needs no extent
    i32 first, count; // its inner modes, among `modes`
} Layout;

typedef struct MatrixLayout {
    Layout batch, rows, columns;
} MatrixLayout;

// How scheduler.cu turns an index into a tile. A cluster's tiles count as one. In a routed product,
// `count` is only a bound, and `batch_tiles` counts those of one row of tiles.
typedef struct TileOrder {
    i64 count;
    i64 split_k_extent;  // of k in each split but the last
    i64 last_group;      // the number of a batch's last raster group
    i64 across;          // rows and columns change places in all this
    Divisor interleaved; // batches that take turns at each tile: all of them, or 1
    Divisor batch_tiles, batches;
    Divisor group_tiles, group_rows, last_group_rows; // of tiles, in a raster group
} TileOrder;

// What route.cu lists for each row of tiles. All those of one raster group have the same entry.
typedef struct RoutedRows {
    i32 group;
    i32 begin, end; // the raster group's rows
    i32 first;      // the number of its first row of tiles
} RoutedRows;

// In scratch memory.
typedef struct Routes {
    i32 count; // of rows of tiles
    i32 drawn; // tiles, by dynamic_scheduler.cu
    i32 unused[2];
    RoutedRows list[1];
} Routes;

SHARED_FUNCTION i64 routes_bytes(i64 listed) { return (1 + listed) * (i64)sizeof(RoutedRows); }

typedef struct MatmulParams {
    void *partials; // with SPLIT, accumulators: [split][batch][m][partials_pitch(n)]
    Routes *routes;
    i32 *order;  // with BY_IDS, the call's rows, sorted by group
    i64 m, n, k; // with GATED, n counts both halves of B
    TileOrder tiles;
} MatmulParams;

SHARED_FUNCTION i64 partials_pitch(i64 n) { return (n + 3) & -4; }

// ---- window.cu ----

// A row of a convolution's A and a value of k each give a share of an element's offset, and of its
// place: a 32-bit word with a field for each axis that has padding. A field holds the coordinate
// plus a guard bit above it, so that bit is set just when the coordinate is not negative. Taking
// the extent away must then clear it. With an extent of 5 and a guard of 8, the coordinates -1, 4
// and 5 are held as 7, 12 and 13, which leave 2, 7 and 8: only for 4 does the bit change.
enum { WINDOW_MODES = 4 };

typedef struct WindowIndex {
    Divisor extents[WINDOW_MODES - 1];
    i64 strides[WINDOW_MODES];
    i32 places[WINDOW_MODES];
} WindowIndex;

typedef struct WindowParams {
    WindowIndex window_rows, window_taps;
    i64 origin, first_place;            // of the first row's first tap
    i64 limits, guards;                 // the extents of x, and the guard bits, in their fields
    i64 phase_places[WINDOW_MODES - 1]; // what each low bit of the batch adds
} WindowParams;

// ---- im2col_loader.cu ----

// The last spatial axis comes first.
//
// Where the phases of a transposed convolution have unequal counts of taps, B is the whole filter.
// Phase i then takes every `phases`-th tap from (i + before) % phases on, and the quotient adds to
// their offsets. In any other call, `phases` is 1 and `before` 0.
typedef struct Im2colAxis {
    Divisor rows, taps, phases;
    i32 lower, step;            // the first window's corner, and how far apart the corners are
    i32 first_offset, tap_step; // from a corner to its window's taps
    i32 half;                   // the bit of the batch that adds 1 to those offsets, or 0
    i32 before;
    i32 long_phases;   // the later phases lack the last row
    i32 pitch;         // from one tap to the next, along the last axis of B's tensor map
    i32 early, unused; // what a batch without the bit `half` adds along that axis
} Im2colAxis;

typedef struct Im2colParams {
    Im2colAxis im2col_axes[3];
    Divisor tap_k; // a group's channels, rounded up to whole slabs
    Divisor group_batches;
    i32 group_channels, group_samples; // from one group to the next, in A's tensor map
} Im2colParams;

// ---- halo_loader.cu ----

enum { PATCH_EDGE = 8 };

SHARED_FUNCTION int halo_patch_bytes(int filter_height) {
    return PATCH_EDGE * (PATCH_EDGE + filter_height - 1) * LINE_BYTES;
}

// ---- short_k.cu ----

#define SHORT_K_CONSTANTS(X) X(RUN) /* the neighbouring outputs that a lane stores at once */

// ---- few_channels.cu ----

#define FEW_CHANNELS_CONSTANTS(X)                                                                  \
    X(CHANNELS)      /* of a group */                                                              \
    X(X_IN_VECTORS)  /* each four of them are one aligned load */                                  \
    X(OUT_IN_PLANES) /* four neighbours in a row of one output channel are one aligned store */

enum { FEW_CHANNELS_BLOCKS = 4 /* in an SM */, QUAD_BYTES = 8 };

typedef struct HaloAxis {
    Divisor tile, staged; // a rectangle's outputs, and the inputs that they reach
    Divisor tiles, taps;
    i64 x_stride, weight_stride;
    i32 input, output, stride, dilation, before, unused;
} HaloAxis;

typedef struct FewChannelsParams {
    HaloAxis halo_axes[2]; // across, and down
    Divisor column_tiles, groups;
    i64 x_batch_stride, x_group_stride, x_channel_stride;
    i64 weight_group_stride, weight_out_stride, weight_in_stride;
    i32 rectangles, rectangles_at_once; // of all the samples
    i32 steps, unused;
} FewChannelsParams;

// The neighbouring outputs that a lane stores at once.
SHARED_FUNCTION int few_channels_run(int n) { return n < 32 ? n / 4 : 8; }

// Each step has four quads of every filter, and a word for where each lies in a window.
SHARED_FUNCTION int few_channels_filter_bytes(int steps, int n) {
    return steps * 4 * (n * QUAD_BYTES + 4);
}

// ---- direct.cu, depthwise.cu and depthwise_patches.cu ----

typedef struct DirectAxis {
    Divisor output;
    i64 input, size, stride, dilation, before;
    i64 taps_apart, inputs_apart; // between those that reach one output
    i64 x_stride, weight_stride;
} DirectAxis;

typedef struct DirectParams {
    DirectAxis axes[3];
    Divisor group_outputs;
    Divisor neighbours; // direct.cu: the rows or the columns; depthwise.cu: the vectors of channels
    Divisor bands; // depthwise_patches.cu: of channels. Its `neighbours` are the rows of patches
    Divisor runs;  // along the last axis
    i64 threads, group_channels;
    i64 x_batch_stride, x_channel_stride;
    i64 weight_group_stride, weight_out_stride, weight_in_stride;
    i32 transposed;
    i32 rows_first; // neighbouring threads have neighbouring rows, and not columns
} DirectParams;

#define DEPTHWISE_CONSTANTS(X)                                                                     \
    X(CHANNELS_LAST)                                                                               \
    X(CHANNELS)      /* in a load */                                                               \
    X(COLUMNS)       /* in a load */                                                               \
    X(LEAD)          /* the columns of a run's first load that lie before its first window */      \
    X(HEIGHT)        /* of the filter, if its rows are unrolled; else 0 */                         \
    X(WHOLE_FILTERS) /* those of a thread's channels lie end to end, and it holds them all */      \
    X(RUN)                                                                                         \
    X(TAPS) /* these three are the last axis's */                                                  \
    X(STRIDE)                                                                                      \
    X(DILATION)

SHARED_FUNCTION int depthwise_out_width(int run, int out_bytes) {
    return run * out_bytes < VECTOR_BYTES ? run : VECTOR_BYTES / out_bytes;
}

#define PATCHES_CONSTANTS(X)                                                                       \
    X(ROWS) /* of a patch's outputs, and their columns */                                          \
    X(RUN)                                                                                         \
    X(HEIGHT) /* of the filter, and its width */                                                   \
    X(TAPS)                                                                                        \
    X(STRIDE)

typedef struct PatchShape {
    int rows, run, height, taps, stride;
} PatchShape;

// A patch for each warp, of inputs or of f32 sums, and then 32 filters in f32.
SHARED_FUNCTION int patches_shared_bytes(int threads, PatchShape of, int input_bytes) {
    const int inputs = input_bytes * ((of.rows - 1) * of.stride + of.height) *
                       ((of.run - 1) * of.stride + of.taps);
    const int sums = 4 * of.rows * of.run;
    return threads * (inputs > sums ? inputs : sums) + 4 * WARP_THREADS * (of.height * of.taps | 1);
}

// ---- route.cu ----

typedef struct RouteParams {
    i32 groups;
    i32 height;         // of the product's tiles; a cluster's count as one
    i32 wide_ids;       // they are i64
    i32 out_in_vectors; // the output's rows are whole aligned vectors
} RouteParams;

enum { RASTER_ROWS = 2048 /* of the output, in a raster group */, ROUTE_THREADS = 512 };

// Two words for each thread's group, and a pair for each warp.
enum { ROUTE_SHARED_BYTES = 8 * ROUTE_THREADS + 8 * (ROUTE_THREADS / WARP_THREADS) };

// ---- norm.cu, rotary.cu, and their steps normalize.cu and rotate.cu ----

// These are the last inputs, and the cache follows the output. The first three have the output's
// rows, and the first two a column for each pair. The cache has a row for each slot, with its keys
// and then its values. The head norm's weight has a row for each head. `eps` is the first scalar.
enum { COS, SIN, SLOTS, HEAD_NORM_WEIGHT };

enum { NO_SLOT = -1, NORM_WARPS = 8 };

typedef struct RotaryParams {
    Divisor pairs;              // in a head
    i64 first_key, first_value; // among the heads
    i64 slots;
    i64 wide_slots; // they are i64
} RotaryParams;

#define FUSION_STEP_CONSTANTS(X)                                                                   \
    X(WIDTH) /* elements in each access */                                                         \
    X(HEAD_NORM)

// ---- finish.cu and pack.cu ----

typedef struct FinishParams {
    i64 splits;
} FinishParams;

// A row of the staged tile is padded by one bank, or one wider element.
SHARED_FUNCTION int pack_shared_bytes(int edge, int element_bytes) {
    return edge * (edge * element_bytes + (element_bytes < 4 ? 4 : element_bytes));
}

// ---- cores.cu ----

#define CORES_CONSTANTS(X)                                                                         \
    X(OWN_M) /* a thread's share of the tile */                                                    \
    X(OWN_N)                                                                                       \
    X(A_WIDTH) /* stored elements in each load */                                                  \
    X(B_WIDTH)

enum { CORES_STAGES = 2, CORES_RUN_CODES = 8 /* of a quantised factor, that a thread decodes */ };

// Each value of k has a line of A and one of B, and each line is padded by a vector.
SHARED_FUNCTION int cores_shared_bytes(int m, int n, int k, int accum_bytes) {
    return CORES_STAGES * k * ((m + n) * accum_bytes + 2 * VECTOR_BYTES);
}

// ---- mma.cu ----

#define MMA_CONSTANTS(X)                                                                           \
    X(WARP_M) /* a warp's share of the tile */                                                     \
    X(WARP_N)                                                                                      \
    X(WIDENED)  /* f32 factors are multiplied and summed as f64 */                                 \
    X(IN_WORDS) /* a bit for each f32 factor that has no aligned vectors */                        \
    X(STAGES)

enum { WIDENED_LONG_K = 1024 }; // from which an unsplit grid lets no other start early

// One k-block of A and of B.
SHARED_FUNCTION int stage_bytes(int m, int n, int k, int a_bytes, int b_bytes) {
    return (m * a_bytes + n * b_bytes) * k;
}

// ---- few_rows.cu ----

#define FEW_ROWS_CONSTANTS(X) X(EARLY) /* B is constant, so it may be read before pdl_wait */

enum { FEW_ROWS_WARPS = 8, FEW_ROWS_PADDING = 4 };

// Each warp's accumulators, in padded rows, and its share of a norm's sum.
SHARED_FUNCTION int few_rows_shared_bytes(int m, int n, int accum_bytes) {
    return FEW_ROWS_WARPS * (m * (n + FEW_ROWS_PADDING) + 1) * accum_bytes;
}

// ---- gemv.cu ----

enum { GEMV_QUAD_BYTES = 4 * VECTOR_BYTES, GEMV_UNIT_BYTES = 2 * WARP_THREADS * GEMV_QUAD_BYTES };

#define GEMV_CONSTANTS(X)                                                                          \
    X(EARLY)            /* as few_rows.cu has it */                                                \
    X(ORDERED)          /* the sums have the bits that mixed_wgmma.cu gives with no split */       \
    X(HAS_OFFSETS)      /* B may have offsets, or zero points that decoding does not take off */   \
    X(CLAIMS_REGISTERS) /* so many that two blocks do not fit an SM */

// A thread has at most the 96 registers that a block of GEMV_BOUND_THREADS would leave it.
enum { GEMV_BOUND_THREADS = 640, GEMV_CLAIMED_REGISTERS = 82 };

// Shared memory has x, and then these parts. The norm's weight is where the partial sums will be.
typedef struct GemvParams {
    Divisor k_blocks;
    i32 block_bands, larger_blocks; // so many of the first blocks have one band more
    i32 partials_at, squares_at, barriers_at, bands_at, ring_at;
    i32 stages, unused;
    i32 prefetched; // the units that the L2 cache gets before pdl_wait
} GemvParams;

// ---- quantized_mma.cu ----

#define QUANTIZED_MMA_CONSTANTS(X)                                                                 \
    X(WARP_M) /* a warp's share of the tile */                                                     \
    X(WARP_N)                                                                                      \
    X(SLICE_K) /* the most k that it sums before it scales */                                      \
    X(STAGES)                                                                                      \
    X(LOADER_WARPS)   /* the first so many only load and store; 0: every warp does all */          \
    X(TMA_CODES)      /* TMA loads B, through QuantizedTmaParams */                                \
    X(CLUSTER_K)      /* blocks that share a tile, each with a part of k */                        \
    X(BLOCKS_AN_SM)   /* that the registers must leave room for */                                 \
    X(LEAVES_ROOM)    /* in shared memory, for the next grid to start beside this one */           \
    X(PRESCALED)      /* B's scales multiply its codes in 16 bits, which is exact */               \
    X(RAGGED_SCALES)  /* an inner tensor starts or ends within a word */                           \
    X(ALIGNED_SCALES) /* only B has inner tensors, and their rows are aligned vectors */           \
    X(SCALES_IN_RUNS) /* a bit for each factor whose scales in a k-block lie side by side */

typedef struct QuantizedTmaParams {
    TensorMap code_map; // as TmaParams has B's
} QuantizedTmaParams;

// With TMA_CODES, shared memory ends with an mbarrier for each of the most stages.
enum { CODE_BARRIER_BYTES = 12 * 8 };

enum { QUANTIZED_OUT_WIDTH = 4, SCALE_LINE_PADDING = 8 };

SHARED_FUNCTION int floor_power_of_two(int n) { return n > 1 ? 2 * floor_power_of_two(n / 2) : 1; }

// The longest aligned run within `most`, a power of two, that no edge of a block cuts. A `block` of
// 0 is the whole axis.
SHARED_FUNCTION int shared_span(int block, int most) { return (block | most) & -(block | most); }

// The part of a zero point that decoding takes off a code, exactly.
SHARED_FUNCTION float whole_zero_point(int format, float zero) {
    return format == FORMAT_U4 && zero > 0 && zero < 127 ? (float)(int)(zero + 0.5F) : 0;
}

// How many threads share the `count` scales that a row has in a k-block.
SHARED_FUNCTION int scale_sharers(int threads, int rows, int count) {
    return shared_span(floor_power_of_two(threads / rows), count);
}

// The aligned words that so many neighbouring elements may touch.
SHARED_FUNCTION int covering_words(int count, int element_bytes) {
    return ((count - 1) * element_bytes + 3) / 4 + 1;
}

SHARED_FUNCTION int quantized_stage_bytes(int code_bytes, int scale_words, int tma) {
    const int unit = (tma ? 8 : 1) * LINE_BYTES; // as the swizzle repeats
    return code_bytes + (4 * scale_words + unit - 1) / unit * unit;
}

// The first block of a cluster gets the others' sums there, and has an mbarrier for them.
SHARED_FUNCTION int inbox_bytes(int m, int n, int cluster) {
    return cluster > 1 ? (cluster - 1) * m * n * 4 + VECTOR_BYTES : 0;
}

// The tables of scales are there twice. At the end, the warps' sums take the place of it all. The
// inbox follows.
SHARED_FUNCTION int quantized_shared_bytes(int stages_bytes, int table_words, int sums_bytes) {
    const int loop_bytes = stages_bytes + 2 * 4 * table_words;
    return loop_bytes > sums_bytes ? loop_bytes : sums_bytes;
}

// ---- small.cu ----

#define SMALL_CONSTANTS(X)                                                                         \
    X(A_WIDTH) /* elements in each load */                                                         \
    X(B_WIDTH)

enum { SMALL_PATCH = 4, SMALL_WARP_TILE = 32 }; // the edges of a thread's tile, and of a warp's

// ---- wgmma.cu ----

#define WGMMA_CONSTANTS(X)                                                                         \
    X(STAGES)                                                                                      \
    X(CLUSTER_M) /* tiles that a cluster takes at once, down and across */                         \
    X(CLUSTER_N)                                                                                   \
    X(CLUSTER_K)   /* blocks of a cluster that share one tile, each with a split of k */           \
    X(TRANSPOSED)  /* the factors were swapped for this kernel, which stores the transpose */      \
    X(DYNAMIC)     /* blocks draw their tiles from a counter */                                    \
    X(COSTLY)      /* the epilogue has functions such as gelu */                                   \
    X(BUFFERS)     /* for each warp's epilogue subtiles */                                         \
    X(PINGPONG)    /* 0; or so many consumers take turns, with tiles of their own */               \
    X(TMA_OUT)     /* TMA stores the output */                                                     \
    X(VECTORS_OUT) /* it does not, but the output's rows are aligned vectors */                    \
    X(ROW_SCALES)  /* a bit for each outer scale that outer_scales.cu applies */                   \
    X(COLUMN_SCALES)                                                                               \
    X(EARLY_BIAS) /* it adds the bias too */                                                       \
    X(RESIDUAL)   /* 0; or the input that residual.cu loads, through ResidualParams */             \
    X(CLIPPED)    /* some phases of a transposed convolution have rows past the output's edge */

// Axes x and y of a map lie within an innermost storage tile, or the whole matrix if it has none.
// Axis z leads to that tile, and the tensor's MatrixLayout gives its coordinate in place of an
// offset. A gated B has the axes k, half, row and group. With IM2COL, B's x is the channel, and w
// the tap.
typedef struct TmaParams {
    TensorMap maps[2];    // of A and B
    TensorMap b_edge_map; // B's, with a box that ends at its last row
    TensorMap out_map;
} TmaParams;

// A's edge map. A convolution's windows have none.
typedef struct EdgeParams {
    TensorMap a_edge_map;
} EdgeParams;

typedef struct ResidualParams {
    TensorMap residual_map;
} ResidualParams;

// A group may end anywhere, so a routed A's edge map serves any box with no more rows than this.
SHARED_FUNCTION int routed_edge_rows(int box_rows) { return box_rows < 16 ? box_rows : 16; }

// Each takes 64 rows, or 128 of the largest tile.
SHARED_FUNCTION int wgmma_consumers(int m) { return m == 4 * WGMMA_M ? 2 : m / WGMMA_M; }

// TMA takes as long over a quarter of a line as over a whole one, so a warpgroup stores a
// transposed subtile together. It cannot where its warps' rows end up in different blocks of a
// cluster.
SHARED_FUNCTION bool transposes_in_lines(int out_size, int cluster_k) {
    return out_size == 2 && cluster_k == 1;
}

// An mbarrier and an index for each tile that dynamic_scheduler.cu may be ahead.
enum { TILE_RING = 16, TILE_RING_BYTES = 12 * TILE_RING };

// An mbarrier for each consumer warp, and one for them all.
enum { CLUSTER_SUM_BYTES = 8 * (3 * WARPGROUP_WARPS + 1) };

// The warps' shares of a tile that one block of a cluster receives, at most.
SHARED_FUNCTION int cluster_sum_slots(int warps, int blocks) {
    return (warps + blocks - 1) / blocks * (blocks - 1);
}

SHARED_FUNCTION int wgmma_shared_bytes(int m, int bytes_a_stage, int stages, int buffers) {
    return stages * (bytes_a_stage + PIPELINE_STAGE_BYTES) +
           subtile_buffer_bytes(wgmma_consumers(m), buffers);
}
