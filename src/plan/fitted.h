/* The numbers in the planners that come from measuring a GPU. Each architecture that has been
 * measured has one table, in fitted_sm_NN.c, which tools/refit/refit.py rewrites. */
#pragma once

/* A matmul tile that the planner may choose. An SM spends `k_block_cycles` on each k-block of it,
 * and `tile_cycles` on the rest: filling the pipeline, and the epilogue. */
typedef struct tile_cost {
    int m, n, k_bytes;
    int k_block_cycles, tile_cycles;
} tile_cost;

/* The numbers of the `_limits` structs mostly say where one choice gives way to another. The script
 * finds each by trying other values, on seeded calls whose plans it decides. */

/* A head is narrow up to 64 columns, and tiny up to 32. Counts of tiles are for each SM, and a tile
 * is here a strip of 16 rows. */
typedef struct attention_limits {
    double strip_keys[2];      /* that a lone strip takes unsplit: narrow heads, and wide ones */
    double small_call_keys[2]; /* up to which `decode` takes many rows: in 16 bits, and in f32 */
    /* Up to which it takes them in strips: wide heads, narrow ones, and those in one step. */
    double strip_tiles[3];
    double f32_strip_tiles[2];  /* the same in f32: narrow heads, and wide ones */
    double f32_decode_tiles[2]; /* or in pairs of strips: most calls, and tiny heads in one step */
    double short_bias_keys[2];  /* up to which `mma` takes tiny heads: at all, and in half steps */
    double short_bias_tiles[2]; /* up to which it leaves a bias unstaged: whole steps, and half */
    double mma_key_elements, mma_query_columns; /* keys, and tiles, times the head: its most */
    /* Up to which wgmma takes small blocks: narrow heads, those where large blocks would be partly
     * empty, wide heads, and those with at most `few_small_blocks` for each SM. */
    double small_block_keys[4], few_small_blocks;
    double brief_keys;    /* up to which decoding of narrow heads takes small blocks */
    double start_keys[2]; /* starting a block of keys costs as so many more: plain, and staged */
} attention_limits;

typedef struct matmul_limits {
    double pingpong_k[2], pingpong_waves; /* its least and most k, and most waves, if not costly */
    /* Up to that k, the model may choose it too. A consumer takes so long to store one output. */
    double hidden_stores_k, pingpong_store_cycles;
    /* Up to `few_rows_k` in 16 bits, few_rows wins on at most the first count of its blocks for
     * each SM. Past that k, it needs more than the second. */
    double few_rows_k, few_rows_blocks[2];
    double exact_few_rows_blocks; /* as the first of those, in exact f32 with a K-major B */
    double across_row_bytes; /* of a B that is not K-major, times the rows, up to which it wins */
    /* Up to so many products, factors that are not whole vectors take `cores` as far as this k, and
     * few_rows past it. */
    double unaligned_products, unaligned_cores_k;
    double few_k_blocks; /* up to which a product leaves shared memory to the next kernel */
    /* From so many waves on, power slows the SMs until loads seldom delay them. */
    double middling_waves;
    double multicast_block_cycles; /* below that, each further block delays a cluster's start */
    double dense_finish_cycles;    /* as finish_cycles, for a dense product below that */
    double later_wave_savings; /* as neighbour_savings, for lone blocks after their first tile */
    double merged_readers;     /* of one line, past which merged_request_share adds no more */
    /* In exact f32, on mma and few_rows, an SM's blocks hide each other's waits, but for this share
     * of one block's time. They hide most of the time for storing split-K partials too. */
    double exact_stall_share, exact_partial_bytes_a_cycle;
    double exact_finish_cycles[2]; /* to add those up: for the launch, and for each split */
    double tma_weight_rows;        /* of a quantised tile, from which TMA is faster than cp.async */
} matmul_limits;

/* few_channels stages its inputs anew for each tile of filters. */
typedef struct few_channels_limits {
    double staged_channels; /* the most for one pixel in all, if a product would have to pack it */
    double staged_inputs;   /* the most for one row of outputs, if it would not */
    double least_rows;      /* for each element of a group's weight, in that case */
} few_channels_limits;

/* In outputs. */
typedef struct depthwise_limits {
    double few_outputs; /* they leave most of the GPU idle, so only a thread's latency counts */
    /* Up to which a thread takes one channel rather than have the weight packed, and unrolls the
     * filter's rows as well. */
    double unpacked_outputs, unrolled_outputs;
} depthwise_limits;

typedef struct elementwise_limits {
    double few_elements;           /* up to which gathers and functions take short vectors */
    double few_turned_elements[2]; /* up to which a transpose has small tiles: 16 bits, and more */
} elementwise_limits;

/* For whole rows. They count threads if each took one vector. */
typedef struct row_limits {
    double part_warp_threads[2]; /* up to which each does: in groups of up to 8, and larger ones */
    double warp_threads;         /* for each vector that a thread of a one-warp row takes */
    double block_threads[2];     /* of longer rows: for one vector each, and for two or three */
} row_limits;

typedef struct fitted_numbers {
    /* Matmul's tiles, by kernel. Each list ends with an m of 0, and earlier rows win ties. */
    tile_cost wgmma_tiles[52], mma_tiles[4], cores_tiles[12], few_rows_tiles[4];
    tile_cost pingpong_tiles[4];
    tile_cost exact_mma_tiles[12], f64_mma_tiles[8]; /* mma on the f64 tensor cores: f32, and f64 */
    tile_cost across_few_rows_tiles[4];              /* few_rows by a B that is not K-major */
    tile_cost wide_few_rows_tiles[4]; /* few_rows in f32 and f64, on the CUDA cores */

    /* The rest of matmul's model of time. */
    double kernel_cycles;      /* for one more launch */
    double overlap_cycles;     /* of that, saved where the next kernel finds idle SMs to start on */
    double light_weight_bytes; /* past which reading it for few rows needs those SMs */
    double finish_cycles;      /* for the launch that adds split-K partials */
    double partial_bytes_a_cycle; /* of those partials, written and read back by the whole GPU */
    /* A cluster adds up its own splits in this time, and one more cycle for so many bytes that a
     * block sends. */
    double cluster_sum_cycles, cluster_sum_bytes_a_cycle;
    double cluster_split_cycles; /* for each split past two, whose sums a warp adds in turn */
    /* What the whole GPU loads from the L2 cache: in clusters, and in lone blocks. */
    double cached_bytes_a_cycle, lone_cached_bytes_a_cycle;
    /* Dense 16-bit products of few waves have a finer model. The cache sends so many bytes, and a
     * line serves so many more requests for each further cluster that reads it. */
    double dense_bytes_a_cycle, merged_request_share;
    /* The share of a line's readers that cost nothing, because a neighbour asks for it too: in
     * clusters, and in lone blocks. */
    double neighbour_savings[2];
    double load_crowding;   /* loads slow the multiplying from this share short of its time */
    double few_stages_cost; /* added to a first wave, where four stages must hide memory's waits */
    double read_bytes_a_cycle; /* of operands from memory, by the whole GPU */
    double reread_share; /* of that time, added when twice as many clusters ask for each line */
    double exposed_read_share; /* of the time by which reading outlasts multiplying */
    /* A nearly empty last wave draws less power, so ending it gains less than it seems to. */
    double tail_wave_factor;
    double idle_sm_refund; /* of the time that SMs idle, the share that their power gives back */
    double idle_read_cost; /* added to the time of reading, for the share of the SMs that idle */
    /* What TMA takes to load one line of a tile, by the alignment of its rows: 16 to 128 bytes. */
    double line_cycles[4];
    double straddling_load_share; /* of that time, added in a long run of unaligned rows */
    double multicast_line_cycles; /* for a line to arrive, whichever block asked for it */
    double zero_line_cycles;      /* to fill a line past the operand's edge with zeros */
    /* Blocks that multicast wait for each other at the start, and in each k-block that one
     * warpgroup runs alone. They save power, which tells in a run of over `long_run_waves`. */
    double multicast_start_cycles;
    double short_multicast_cycles, long_multicast_cycles, long_run_waves;
    double blocks_in_fours; /* that run at once in clusters of 4, which leave some SMs idle */
    /* An SM's stores add a cycle for so many bytes: when warps shift them into alignment, and when
     * TMA starts them in the middle of a sector. */
    double shifted_bytes_a_cycle, mid_sector_bytes_a_cycle;
    /* Of an SM, for each call of gelu or the like in the epilogue of 1, 2 and 3 warpgroups. */
    double function_cycles[3];
    double side_by_side_factor; /* by which two of pingpong's epilogues at once slow each other */
    /* Instructions issue slowly while a wgmma reads and writes registers, so this share of the time
     * to decode and scale a quantised factor adds to that of multiplying. */
    double exposed_issue_share;
    double crowded_sums_factor; /* on that kernel's time, where it has no room to decode ahead */
    double lone_cores_cycles; /* for a k-block on the CUDA cores, with no block to hide its waits */
    double lone_f64_mma_cycles;   /* the same on the f64 tensor cores */
    double deep_few_rows_k;       /* from which a constant weight is read in deeper k-blocks */
    double streamed_weight_bytes; /* from which wgmma takes even one row */

    /* Attention. */
    double step_rows;       /* a step over a block of keys costs as much as so many more rows */
    double decode_sm_share; /* of the SMs, from which unsplit decoding draws all the bandwidth */
    /* What stays in the L2 cache while all SMs come back to it, as they do to K and V. */
    double reused_bytes;
    double prefetched_bytes; /* that may be on their way to the L2 cache, ahead of their use */

    attention_limits attention;
    matmul_limits matmul;
    few_channels_limits few_channels;
    depthwise_limits depthwise;
    elementwise_limits elementwise;
    row_limits rows;
} fitted_numbers;

/* Only tools/refit writes to a table, in a library of its own. */
extern fitted_numbers fitted_sm_90;
