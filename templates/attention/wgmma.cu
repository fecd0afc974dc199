// Hopper: a persistent, warp-specialised kernel. A block owns tile after tile. Its
// producer warpgroup loads Q, K and V, and each consumer warpgroup owns 64 rows.
//
// The consumers ping-pong on the tensor cores. In its turn, a consumer starts the scores of one
// block of keys and the values of the block before, which may be another tile's. It then does that
// softmax while the others multiply. With HOLDS_Q the queries wait in registers, which spares
// shared memory a fifth of its reads and lets the next tile's queries load.
//
// Blocks of one consumer may share an SM instead, and then hide each other's waits.
#pragma slot constants

#include "attention/chunks.cu"
#include "attention/producer.cu"
#include "device/tma_store.cu"
#include "device/wgmma.cu"

static_assert(same<Stored<Q>, Element> && sizeof(Element) == 2 &&
                  (GATHERS || (same<Stored<K>, Element> && same<Stored<V>, Element>)),
              "TMA loads only 16-bit slabs");
static_assert(wgmma_tile_registers(TILE_KV, HEAD_V, HOLDS_Q ? HEAD : 0) <=
                  wgmma_data_registers(TILE_Q, GATHERS, SM_BLOCKS),
              "the tile passes a consumer's registers");

template <bool HELD> DEVICE decltype(auto) left_operand(const Fragment &held, u64 descriptor) {
    if constexpr (HELD)
        return held;
    else
        return descriptor;
}

struct Consumer {
    const Parameters &p;
    Shared &shared;
    const int warp, consumer;

    PipelineState<1> q;
    PipelineState<STAGES> k, v;
    Work work = {};
    int last_key;
    OnlineSoftmax<TILE_KV> softmax;
    // Defined from the start, or NVRTC 12.0 to 12.8 may run every wgmma alone.
    f32 s[TILE_KV / 2] = {}, accum[HEAD_V / 2] = {};
    Fragment weights[TILE_KV / 16] = {}, queries[HEAD / 16] = {};

    DEVICE Consumer(const Parameters &p, Shared &shared, int warp)
        : p(p), shared(shared), warp(warp), consumer(warp / WARPGROUP_WARPS) {}

    DEVICE const Notice &notice(int turn) const { return shared.notices[u32(turn) % NOTICES]; }

    DEVICE Turns<CONSUMERS> turns() const { return {consumer}; }

    DEVICE void start_scores() {
        const u64 rows = make_smem_desc(shared.q[0][0] + consumer * BOX_BYTES);
        const u64 keys = make_smem_desc(shared.k[k.stage]);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < HEAD / 16; i++) {
            const u64 deeper = i % 4 * NEXT_STEP<true>, slab = i / 4 * LINE_BYTES / 16;
            Wgmma<TILE_KV, Element, Element, true, true>::mma_async(
                s, left_operand<HOLDS_Q>(queries[i], rows + slab * TILE_Q + deeper),
                keys + slab * TILE_KV + deeper, i > 0);
        }
        wgmma_commit();
    }

    DEVICE void start_values() {
        const u64 values = make_smem_desc(shared.v[v.stage], TILE_KV * LINE_BYTES);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < TILE_KV / 16; i++)
            Wgmma<HEAD_V, Weight, Weight, true, false>::mma_async(accum, weights[i],
                                                                  values + i * NEXT_STEP<false>, 1);
        wgmma_commit();
    }

    // A warp's 16 rows leave through shared memory, a slab at a time.
    DEVICE void store_rows(const Place &done, const f32 (&factors)[2]) {
        const int query = divide(done.row + SUBTILE_ROWS * warp, p.pack);
#pragma unroll
        for (int slab = 0; slab < slab_count(HEAD_V, 2); slab++) {
            char *const buffer = shared.subtiles[warp][slab % BUFFERS];
            TmaStore<BUFFERS>::acquire();
            Subtile<Stored<OUT_AT>> subtile = {};
#pragma unroll
            for (int i = 0; i < lesser(subtile.PAIRS, (HEAD_V - slab * SLAB_COLUMNS) / 4); i++) {
                const f32 *const pair = accum + slab * SLAB_COLUMNS / 2 + 2 * i,
                                 factor = factors[i % 2];
                subtile.pairs[i].at[0] =
                    pack<Stored<OUT_AT>>(normalised(pair[0], factor), normalised(pair[1], factor));
            }
            subtile.write_to(buffer);
            TmaStore<BUFFERS>::commit(
                p.out_map, done.sequence.tma_coord(slab * SLAB_COLUMNS, done.head, query), buffer);
        }
    }

    DEVICE void finish_tile(int turn, const f32 (&factors)[2]) {
        const Place &done = notice(turn).work;
        const int row = SUBTILE_ROWS * warp;
        if (!INVARIANT && done.sequence.splits(p) > 1)
            deliver<true>(p, done, row, factors, accum, accumulator_column);
        else if (Q_STARTS && !row_at(p, done, row + SUBTILE_ROWS - 1).exists) // the next sequence's
            deliver<false>(p, done, row, factors, accum, accumulator_column);
        else
            store_rows(done, factors);
    }

    // With `stays`, the tile has more chunks.
    DEVICE void finish_chunk(int turn, int key, bool stays, Chunk &chunk) {
        const Work &done = notice(turn).work;
        const int row = SUBTILE_ROWS * warp;
        if (done.sequence.splits(p) > 1) return chunk.store_partial(p, done, row, key, accum);
        chunk.add_above(p, done, key, accum);
        if (stays) return chunk.keep(p, accum);
        f32 factors[2];
        chunk.settle_rows(p, done, row, factors);
        finish_tile(turn, factors);
    }

    // The first step has no values and the last no scores. They multiply whatever is there all the
    // same, and drop it, since a product under a condition would make the compiler serialise all.
    DEVICE void start_step(bool has_scores, bool has_values, bool in_turn) {
        if (has_scores) shared.k_pipeline.consumer_wait(k);
        if (in_turn) turns().wait();
        start_scores();
        if (has_values) shared.v_pipeline.consumer_wait(v);
        start_values();
        if (in_turn) turns().pass();
    }

    // For the block after the one at `key`, which may be the first of the next turn's tile.
    DEVICE void fetch_next_staged(int turn, int key) const {
        if constexpr (STAGED_BYTES > 0) {
            Work next = work;
            next.key = key - TILE_KV;
            if (key == last_key) {
                if (notice(turn).is_last) return;
                next = work_in_turn(p, turn + 1);
            }
            fetch_staged(p, next, SUBTILE_ROWS * warp, next.key);
        }
    }

    DEVICE void end_step(int turn, int key, bool is_first, bool has_scores, bool has_values) {
        softmax.read_mask(p, work, key);
        if constexpr (STAGED_BYTES > 0) {
            cp_async_wait<0>();
            __syncwarp();
        }
        wgmma_wait<1>();
        fence_operands(s);
        shared.k_pipeline.consumer_release(k.stage, has_scores);
        // An arrival may pass ldmatrix, so only a finished product proves that it has read Q.
        shared.q_pipeline.consumer_release(0, has_scores && (HOLDS_Q ? is_first : key == last_key));
        k.advance();
        softmax.score(p, work, SUBTILE_ROWS * warp, key, s);
        if (has_scores) fetch_next_staged(turn, key);
        // Batch invariance decodes here: a few rows, whose softmax no other consumer hides.
        if (INVARIANT && CONSUMERS == 1 &&
            !uniform(row_at(p, work, SUBTILE_ROWS * warp + SUBTILE_ROWS / 2).exists))
            softmax.step<1>(p, s);
        else
            softmax.step(p, s);

        wgmma_wait<0>();
        fence_operands(accum);
        shared.v_pipeline.consumer_release(v.stage, has_values);
        if (has_values) v.advance();
        to_operand<Weight>(weights, s);
    }

    DEVICE void take_queries(bool more) {
        if (more) shared.q_pipeline.consumer_wait(q);
        if constexpr (HOLDS_Q) {
#pragma unroll
            for (int i = 0; i < HEAD / 16; i++)
                queries[i] =
                    load_fragment<false, true>(shared.q[0][i / 4], SUBTILE_ROWS * warp, i % 4);
        }
        q.advance();
    }

    DEVICE void run() {
        turns().begin();
        if constexpr (STAGED_BYTES > 0) {
            const Work first = work_in_turn(p, 0);
            fetch_staged(p, first, SUBTILE_ROWS * warp, first.key);
        }
        // A pass takes a tile, or with INVARIANT a chunk. `stays` keeps to the tile before `turn`.
        int lowest = 0;
#pragma unroll 1
        for (int turn = 0;;) {
            const bool stays = INVARIANT && turn > 0 && uniform(lowest > last_key);
            const bool more = stays || turn == 0 || !uniform(notice(turn - 1).is_last);
            if (!stays) take_queries(more);
            // With HOLDS_Q, the other consumers need not wait while this one changes its tile.
            start_step(more, turn > 0, !HOLDS_Q);
            f32 factors[2];
            Chunk chunk;
            if (INVARIANT && turn > 0) chunk.close(p, softmax);
            if (!INVARIANT && turn > 0)
                softmax.finish(p, notice(turn - 1).work, SUBTILE_ROWS * warp, factors);
            work = notice(more && !stays ? turn : turn - 1).work;
            last_key = work.key - (work.blocks - 1) * TILE_KV;
            const int highest = stays ? lowest - TILE_KV : work.key;
            softmax.start(p, work, SUBTILE_ROWS * warp);
            end_step(turn, highest, !stays, more, turn > 0);
            if (INVARIANT && turn > 0) finish_chunk(turn - 1, lowest, stays, chunk);
            if (!INVARIANT && turn > 0) finish_tile(turn - 1, factors);
            if (!more) break;
#pragma unroll
            for (f32 &sum : accum) sum = 0;
            lowest = INVARIANT ? within(highest / CHUNK * CHUNK, last_key, highest) : last_key;
#pragma unroll 1
            for (int key = highest - TILE_KV; key >= lowest; key -= TILE_KV) {
                start_step(true, true, true);
                end_step(turn, key, false, true, true);
                if (!HOLDS_Q || softmax.has_risen()) softmax.correct(accum);
            }
            turn += !stays;
        }
        if (consumer == 0) turns().wait(); // the last that was passed
        TmaStore<BUFFERS>::drain();
    }
};

KERNEL(THREADS, SM_BLOCKS) attention_wgmma(const __grid_constant__ Parameters p) {
    Shared &shared = *(Shared *)shared_memory();
    const int warp = uniform(threadIdx.x / WARP_THREADS);
    if (threadIdx.x < STAGES) {
        if (threadIdx.x == 0) shared.q_pipeline.init(0);
        if (BOXES && threadIdx.x == 0) mbarrier_init(shared.landed, 1);
        shared.k_pipeline.init(threadIdx.x);
        shared.v_pipeline.init(threadIdx.x);
    }
    if (threadIdx.x == WARP_THREADS) {
        for (int i = Q; i <= (GATHERS ? Q : V); i++) prefetch_tensor_map(p.maps[i]);
        prefetch_tensor_map(p.out_map);
    }
    if (plans_itself(p)) {
        if (warp == 0) prefetch_sequence(p, threadIdx.x);
        if (warp == 2) prefetch_pages(p, blockIdx.x);
    }
    __syncthreads();
    pdl_sync();
    if constexpr (SCHEDULED) {
        if (warp == 0 && plans_itself(p)) block_list().fill(p);
        if (threadIdx.x == 0 && !plans_itself(p)) block_list().tiles = tile_count(p);
        __syncthreads();
        if (!has_turn(p, 0)) return;
    }

    if (warp >= CONSUMERS * WARPGROUP_WARPS) {
        if constexpr (CONSUMERS * SM_BLOCKS > 1)
            setmaxnreg_dec<wgmma_producer_registers(TILE_Q, GATHERS), SM_BLOCKS>();
        produce<GATHERS != 0>(p, shared, warp);
    } else {
        if constexpr (CONSUMERS * SM_BLOCKS > 1)
            setmaxnreg_inc<wgmma_consumer_registers(TILE_Q, GATHERS, SM_BLOCKS), SM_BLOCKS>();
        Consumer(p, shared, warp).run();
    }
}
