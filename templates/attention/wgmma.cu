// Hopper. The grid stays resident and takes tile after tile. One thread has the copy engine fetch
// Q, K and V, and GROUPS warpgroups own 64 rows each and take turns on the tensor cores. In its
// turn a group starts the scores of one block of keys and the values of the block before, which may
// be another tile's; it then does that softmax while the others multiply.
#pragma slot constants

#include "attention/strip.cu"
#include "device/hopper.cu"

// A map's axes are the columns, the heads, the rows and the batch.
struct Parameters {
    TensorMap maps[3], out_map;
    Problem problem;
};

constexpr int GROUPS = TILE_Q / 64, THREADS = 128 * (GROUPS + 1);
constexpr int PIECE_BYTES = 16 * LINE_BYTES; // what a warp stores at a time

template <int DEPTH> struct Barriers {
    u64 full[DEPTH], empty[DEPTH];

    DEVICE void start() {
        if (threadIdx.x >= DEPTH) return;
        barrier_start(&full[threadIdx.x], 1);
        barrier_start(&empty[threadIdx.x], 4 * GROUPS);
    }
    DEVICE void await(const Ring<DEPTH> &at) { barrier_wait(&full[at.stage], at.parity); }
    DEVICE void release(Ring<DEPTH> &at) {
        if (threadIdx.x % 32 == 0) barrier_arrive(&empty[at.stage]);
        at.advance();
    }
};

// A slab is 64 columns.
struct Shared {
    char q[Q_STAGES][HEAD / 64][TILE_Q * LINE_BYTES];
    char k[STAGES][HEAD / 64][TILE_KV * LINE_BYTES];
    char v[STAGES][HEAD_V / 64][TILE_KV * LINE_BYTES];
    char pieces[4 * GROUPS][BUFFERS][PIECE_BYTES];
    Barriers<Q_STAGES> q_barriers;
    Barriers<STAGES> k_barriers, v_barriers;
};

// A block takes tiles two at a time, or else the grid runs through them forwards and backwards in
// turn. Either way, costs that fall along the way even out.
DEVICE int tile_index(const Problem &p, int turn) {
    const int block = blockIdx.x, blocks = gridDim.x;
    if (p.order == IN_PAIRS) return 2 * (turn / 2 * blocks + block) + turn % 2;
    return turn * blocks + (turn % 2 ? blocks - 1 - block : block);
}

// A tile that sees nothing takes one block of keys below 0, which keeps the pipeline regular.
DEVICE Work work_in_turn(const Problem &p, int turn) {
    Work work = work_at<TILE_Q, TILE_KV>(p, tile_index(p, turn));
    work.blocks = greater(work.blocks, 1);
    return work;
}

template <int DEPTH, int SLABS, int BYTES>
DEVICE void fetch(char (&stages)[DEPTH][SLABS][BYTES], Barriers<DEPTH> &barriers, Ring<DEPTH> &ring,
                  const TensorMap &map, Corner at) {
    barrier_wait(&barriers.empty[ring.stage], ring.parity ^ 1);
    barrier_expect(&barriers.full[ring.stage], SLABS * BYTES);
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++, at.x += 64)
        box_load(stages[ring.stage][slab], map, at, &barriers.full[ring.stage]);
    ring.advance();
}

// In the order of use: each block of V follows the next block of K.
DEVICE void produce(const Parameters &all, Shared &shared) {
    const Problem &p = all.problem;
    Ring<Q_STAGES> q;
    Ring<STAGES> k, v;
    Corner before = {};
#pragma unroll 1
    for (int turn = 0; tile_index(p, turn) < int(p.count); turn++) {
        const Work work = work_in_turn(p, turn);
        const Corner rows = {0, work.head, divide(work.row, p.pack), work.batch};
        if (Q_STAGES > 1) fetch(shared.q, shared.q_barriers, q, all.maps[Q], rows);
#pragma unroll 1
        for (int block = 0; block < work.blocks; block++) {
            const Corner keys = {0, work.kv_head, work.key - block * TILE_KV, work.batch};
            fetch(shared.k, shared.k_barriers, k, all.maps[K], keys);
            if (turn + block > 0) fetch(shared.v, shared.v_barriers, v, all.maps[V], before);
            if (Q_STAGES == 1 && block == 0) fetch(shared.q, shared.q_barriers, q, all.maps[Q], rows);
            before = keys;
        }
    }
    fetch(shared.v, shared.v_barriers, v, all.maps[V], before);
}

struct Consumer {
    const Parameters &all;
    const Problem &p;
    Shared &shared;
    const int warp, group;

    Ring<Q_STAGES> q;
    Ring<STAGES> k, v;
    Work work;
    Strip<TILE_KV> strip;
    f32 s[TILE_KV / 2], sums[HEAD_V / 2];
    Fragment weights[TILE_KV / 16];

    DEVICE Consumer(const Parameters &all, Shared &shared, int warp)
        : all(all), p(all.problem), shared(shared), warp(warp), group(warp / 4) {}

    DEVICE void await_turn() const {
        if (GROUPS > 1 && !(LAB & 1)) pair_wait(1 + group);
    }
    DEVICE void pass_turn() const {
        if (GROUPS > 1 && !(LAB & 1)) pair_arrive(group + 1 < GROUPS ? group + 2 : 1);
    }

    DEVICE void start_scores() {
        const u64 rows = describe(shared.q[q.stage][0] + group * BOX_BYTES);
        const u64 keys = describe(shared.k[k.stage]);
        shared.k_barriers.await(k);
        await_turn();
        products_begin();
#pragma unroll
        for (int i = 0; i < HEAD / 16; i++) {
            const u64 deeper = i % 4 * NEXT_STEP<true>, slab = i / 4 * LINE_BYTES / 16;
            Product<TILE_KV, Element, true, true>::start(s, rows + slab * TILE_Q + deeper,
                                                         keys + slab * TILE_KV + deeper, i > 0);
        }
        products_commit();
    }

    DEVICE void start_values() {
        const u64 values = describe(shared.v[v.stage], TILE_KV * LINE_BYTES);
        shared.v_barriers.await(v);
        products_begin();
#pragma unroll
        for (int i = 0; i < TILE_KV / 16; i++)
            Product<HEAD_V, Element, true, false>::start(sums, weights[i],
                                                         values + i * NEXT_STEP<false>, 1);
        products_commit();
    }

    template <int PENDING> DEVICE void take_scores(int block) {
        const int key = work.key - block * TILE_KV;
        pass_turn();
        strip.read_mask(p, work, key);
        products_wait<PENDING>();
        pin(s);
        shared.k_barriers.release(k);
        if (block == work.blocks - 1) shared.q_barriers.release(q);
        strip.step(p, work, key, s);
    }

    DEVICE void take_values() {
        products_wait<0>();
        pin(sums);
        shared.v_barriers.release(v);
    }

    DEVICE void start_tile(int turn) {
        work = work_in_turn(p, turn);
        strip.start(p, work, 16 * warp);
        shared.q_barriers.await(q);
    }

    // A warp's 16 rows leave through shared memory, a slab at a time.
    DEVICE void store_rows(const Work &done, const Online<f32> (&totals)[2]) {
        f32 factors[2];
#pragma unroll
        for (int r = 0; r < 2; r++)
            factors[r] = conclude(p, done.batch, row_at(p, done, 16 * warp + own_row(r)), totals[r],
                                  own_column() == 0);
        const bool leads = threadIdx.x % 32 == 0;
        const int query = divide(done.row + 16 * warp, p.pack);
#pragma unroll
        for (int slab = 0; slab < HEAD_V / 64; slab++) {
            char *const piece = shared.pieces[warp][slab % BUFFERS];
            if (leads) box_store_wait<BUFFERS - 1>();
            __syncwarp();
#pragma unroll
            for (int i = 0; i < 16; i++) {
                const f32 *const pair = sums + 32 * slab + 2 * i, factor = factors[i % 2];
                *(u32 *)(piece + swizzled(own_row(i % 2), i / 2) + 2 * own_column()) =
                    pack<Element>(normalised(pair[0], factor), normalised(pair[1], factor));
            }
            publish_shared();
            __syncwarp();
            if (leads) box_store(all.out_map, Corner{64 * slab, done.head, query, done.batch}, piece);
        }
    }

    DEVICE void finish_tile(const Work &done, const Online<f32> (&totals)[2]) {
        if (p.splits.value == 1) return store_rows(done, totals);
#pragma unroll
        for (int r = 0; r < 2; r++) deliver_row(p, done, 16 * warp, r, totals[r], sums, true);
    }

    DEVICE void run() {
        if (group == GROUPS - 1) pass_turn();
        start_tile(0);
        start_scores();
        take_scores<0>(0);
#pragma unroll 1
        for (int turn = 1;; turn++) {
            to_operand(weights, s);
#pragma unroll
            for (f32 &sum : sums) sum = 0;
#pragma unroll 1
            for (int block = 1; block < work.blocks; block++) {
                start_scores();
                start_values();
                take_scores<1>(block);
                take_values();
                to_operand(weights, s);
                strip.correct(sums);
            }
            const Work done = work;
            const Online<f32> totals[] = {strip.total(p, 0), strip.total(p, 1)};
            const bool last = tile_index(p, turn) >= int(p.count);
            if (last) {
                await_turn();
                start_values();
                if (group < GROUPS - 1) pass_turn();
                take_values();
            } else {
                start_tile(turn);
                start_scores();
                start_values();
                take_scores<1>(0);
                take_values();
            }
            finish_tile(done, totals);
            if (last) break;
        }
        if (threadIdx.x % 32 == 0) box_store_wait<0>();
    }
};

HOLDING_KERNEL(THREADS) attention_wgmma(const __grid_constant__ Parameters all) {
    Shared &shared = *(Shared *)shared_memory();
    const int warp = uniform(threadIdx.x / 32);
    shared.q_barriers.start();
    shared.k_barriers.start();
    shared.v_barriers.start();
    if (threadIdx.x == 32) {
        for (const TensorMap &map : all.maps) prefetch_map(map);
        prefetch_map(all.out_map);
    }
    __syncthreads();
    await_earlier_kernels();

    // The loading warpgroup's registers go to the others.
    if (warp >= 4 * GROUPS) {
        if constexpr (GROUPS > 1) give_up_registers<GROUPS == 3 ? 32 : 24>();
        if (threadIdx.x == 128 * GROUPS) produce(all, shared);
    } else {
        if constexpr (GROUPS > 1) take_registers<GROUPS == 3 ? 160 : 240>();
        Consumer(all, shared, warp).run();
    }
}
