// Hopper, for heads too wide for one warpgroup's registers, as in multi-head latent attention. A
// block owns 64 rows, and each of its two consumer warpgroups half of their columns. The first also
// works out the scores, and hands the second its weights through shared memory.
//
// Two buffers take turns, and each has its own warps of the producer to fill it. Where V is a view
// of K, a buffer is one block of both. Otherwise one buffer is for K, and the other for V.
#pragma slot constants

#include "attention/shares.cu"
#include "attention/softmax.cu"
#include "attention/wgmma_gather.cu"
#include "device/wgmma.cu"

static_assert(TILE_Q == WGMMA_M && HEAD_V % (2 * SLAB_COLUMNS) == 0, "a consumer has whole slabs");

constexpr int THREADS = block_threads(2), HALF = HEAD_V / 2, LOADERS = WARPGROUP_THREADS / 2;
enum { FACTORS = 1, WEIGHTS, TAKEN, QUERIES }; // named barriers

struct Shared {
    char q[slab_count(HEAD, 2)][TILE_Q * LINE_BYTES];
    char buffers[2][slab_count(HEAD > HEAD_V ? HEAD : HEAD_V, 2)][TILE_KV * LINE_BYTES];
    Fragment weights[TILE_KV / 16][WARPGROUP_THREADS];
    Vector<f32, 2> factors[WARPGROUP_THREADS]; // for a thread's two rows
    Pipeline<2, 2 * WARPGROUP_WARPS, 1, GATHERS> pipeline;
    u64 landed[2];
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the host gives other shared memory");

// A plan holds no addresses, so only the kernel can tell.
DEVICE bool v_is_in_k(const Parameters &p) {
    const Strides &k = p.strides[K], &v = p.strides[V];
    return same<Stored<K>, Stored<V>> && p.arguments[K].data == p.arguments[V].data &&
           p.dv <= p.d && k.batch == v.batch && k.head == v.head && k.row == v.row;
}

// Fills one buffer. With every other block, the next tile's first is whichever is then due.
template <int I> struct Loader {
    const Parameters &p;
    Shared &shared;
    const int buffer, apart;
    int block = apart > 1 ? buffer : 0;
    PipelineState<2> state = {buffer};
    Either<GATHERS, StageGather<I, LOADERS, I == K ? 1 : 2>, BoxLoader<I, true>> loader;

    DEVICE void operator()(const Work &work) {
        if constexpr (GATHERS) loader.look_up(p, work, work.key - block * TILE_KV);
#pragma unroll 1
        for (; block < work.blocks; block += apart, state.parity ^= 1) {
            const int key = work.key - block * TILE_KV, next = key - apart * TILE_KV;
            if constexpr (GATHERS) {
                shared.pipeline.warp_fill(state, [&] {
                    loader.start(p, loader.rows(p, work, key), shared.buffers[buffer]);
                    loader.look_up(p, work, next);
                    loader.template finish<Element, 0>(shared.buffers[buffer]);
                });
            } else {
                loader.fill(p, work, key, p.maps[I], shared.buffers[buffer], shared.pipeline, state,
                            shared.landed + buffer);
            }
        }
        block -= work.blocks;
    }
};

// Word i of a quad's thread j trades places with word j of its thread i.
DEVICE void transpose_quad(Fragment &words) {
#pragma unroll
    for (int apart = 1; apart < 4; apart *= 2)
#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (i & apart) continue;
            const bool upper = threadIdx.x & apart;
            const u32 got = shuffle(upper ? words.at[i] : words.at[i + apart], apart);
            words.at[i] = upper ? got : words.at[i];
            words.at[i + apart] = upper ? words.at[i + apart] : got;
        }
}

template <bool SCORES> struct Consumer {
    const Parameters &p;
    const Work &work;
    Shared &shared;
    PipelineState<2> &state;
    const int row; // the warp's first

    OnlineSoftmax<TILE_KV> softmax;
    f32 s[TILE_KV / 2] = {}, accum[HALF / 2] = {};
    Fragment weights[TILE_KV / 16] = {};
    Vector<f32, 2> factors;

    DEVICE Consumer(const Parameters &p, const Work &work, Shared &shared, PipelineState<2> &state,
                    int warp)
        : p(p), work(work), shared(shared), state(state),
          row(warp % WARPGROUP_WARPS * SUBTILE_ROWS) {}

    DEVICE void find_weights(int key) {
        const u64 rows = make_smem_desc(shared.q),
                  keys = make_smem_desc(shared.buffers[state.stage]);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < HEAD / 16; i++) {
            const u64 deeper = i % 4 * NEXT_STEP<true>, slab = i / 4 * LINE_BYTES / 16;
            Wgmma<TILE_KV, Element, Element, true, true>::mma_async(
                s, rows + slab * TILE_Q + deeper, keys + slab * TILE_KV + deeper, i > 0);
        }
        wgmma_commit();
        softmax.read_mask(p, work, key);
        named_barrier_sync(TAKEN);
        wgmma_wait<0>();
        fence_operands(s);
        softmax.score(p, work, row, key, s);
        // The tensor cores wait meanwhile, so both consumers rescale among the exponentials.
        softmax.step(p, s, [&] {
            factors = {{softmax.correction[0], softmax.correction[1]}};
            hand_factors();
        });
        softmax.correct(accum);
        to_operand<Element>(weights, s);
        fence_operands(accum);
#pragma unroll
        for (int i = 0; i < TILE_KV / 16; i++) shared.weights[i][own()] = weights[i];
        named_barrier_arrive(WEIGHTS);
    }

    // Each thread of the first consumer hands its values to its like in the second.
    static DEVICE int own() { return threadIdx.x % WARPGROUP_THREADS; }

    DEVICE void hand_factors() {
        shared.factors[own()] = factors;
        named_barrier_arrive(FACTORS);
    }

    DEVICE void take_factors() {
        named_barrier_arrive(TAKEN);
        named_barrier_sync(FACTORS);
        factors = shared.factors[own()];
    }

    DEVICE void take_weights() {
        take_factors();
        if (factors.at[0] != 1 || factors.at[1] != 1)
#pragma unroll
            for (int i = 0; i < HALF / 2; i++) accum[i] *= factors.at[i / 2 % 2];
        named_barrier_sync(WEIGHTS);
#pragma unroll
        for (int i = 0; i < TILE_KV / 16; i++) weights[i] = shared.weights[i][own()];
    }

    DEVICE void add_values() {
        const u64 values = make_smem_desc(
            shared.buffers[state.stage][SCORES ? 0 : HALF / SLAB_COLUMNS], TILE_KV * LINE_BYTES);
        fence_operands(accum);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < TILE_KV / 16; i++)
            Wgmma<HALF, Element, Element, true, false>::mma_async(accum, weights[i],
                                                                  values + i * NEXT_STEP<false>, 1);
        wgmma_commit();
        wgmma_wait<0>();
        fence_operands(accum);
    }

    DEVICE void release() {
        shared.pipeline.consumer_release(state.stage);
        state.advance();
    }

    DEVICE void load_queries() {
        constexpr int TEAM = 2 * WARPGROUP_THREADS;
#pragma unroll 1
        for (int pass = 0; pass < TILE_Q / (TEAM / 8); pass++)
            copy_query<TEAM>(p, work, shared.q, pass);
        cp_async_commit();
        cp_async_wait<0>();
        fence_proxy_async();
        named_barrier_sync(QUERIES);
    }

    // A row's four threads trade pairs of columns, so that each stores a whole vector: the L2 cache
    // is slow to take parts of a sector.
    DEVICE void store_rows(const Place &place) const {
        const int lane = threadIdx.x % 4, first = (SCORES ? 0 : HALF) + 8 * lane;
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const Row own = row_at(p, place, row + own_row(r));
            Element *const to = row_of<OUT_AT>(p, place.sequence, own) + first;
            const int width = own.exists ? int(p.dv) - first : 0;
#pragma unroll
            for (int column = 0; column < HALF; column += 32) {
                Fragment pairs;
#pragma unroll
                for (int i = 0; i < 4; i++) {
                    const f32 *const sums = accum + column / 2 + 4 * i + 2 * r;
                    pairs.at[i] = pack<Element>(normalised(sums[0], factors.at[r]),
                                                normalised(sums[1], factors.at[r]));
                }
                transpose_quad(pairs);
                if (column < width) store((u32 *)(to + column), pairs);
            }
        }
    }

    DEVICE void run() {
        const bool both = uniform(v_is_in_k(p));
        load_queries();
        if constexpr (SCORES) softmax.start(p, work, row);
#pragma unroll 1
        for (int block = 0; block < work.blocks; block++) {
            shared.pipeline.consumer_wait(state);
            if constexpr (SCORES)
                find_weights(work.key - block * TILE_KV);
            else
                take_weights();
            if (!both) {
                release();
                shared.pipeline.consumer_wait(state);
            }
            add_values();
            release();
        }
        // Anew, to spare registers.
        const Place place = SHARES ? Place(work) : place_at<TILE_Q>(p, uniform(blockIdx.x));
        if constexpr (SCORES) {
            softmax.finish(p, place, row, factors.at);
            named_barrier_sync(TAKEN);
            hand_factors();
        } else {
            take_factors();
        }
        const auto column = [](int i) { return (SCORES ? 0 : HALF) + accumulator_column(i); };
        if (place.sequence.splits(p) > 1)
            deliver<true>(p, place, row, factors.at, accum, column);
        else
            store_rows(place);
    }
};

// In place of Shares.
struct OneTile {
    const Parameters &p;
    Work work;

    DEVICE OneTile(const Parameters &p) : p(p) {}
    DEVICE void start() { work = work_at<TILE_Q, TILE_KV>(p, blockIdx.x); }
    template <bool, class Attend> DEVICE void for_each(const Attend &attend) const { attend(work); }
};

KERNEL(THREADS, 1) attention_latent(const __grid_constant__ Parameters p) {
    Shared &shared = *(Shared *)shared_memory();
    const int warp = uniform(threadIdx.x / WARP_THREADS);
    if (threadIdx.x < 2) {
        shared.pipeline.init(threadIdx.x);
        mbarrier_init(shared.landed + threadIdx.x, 1);
        if (BOXES) prefetch_tensor_map(p.maps[K + threadIdx.x]);
    }
    Either<SHARES, Shares<THREADS>, OneTile> tiles(p);
    __syncthreads();
    pdl_sync();
    if (SCHEDULED && !SHARES && int(blockIdx.x) >= tile_count(p)) return;
    tiles.start();

    if (warp >= 2 * WARPGROUP_WARPS) {
        setmaxnreg_dec<wgmma_producer_registers(TILE_Q, true)>();
        const bool both = v_is_in_k(p), loads = GATHERS || warp % 2 == 0;
        const int buffer = warp % WARPGROUP_WARPS / (LOADERS / WARP_THREADS);
        Loader<K> k = {p, shared, buffer, both ? 2 : 1};
        Loader<V> v = {p, shared, buffer, 1};
        tiles.for_each<true>([&](const Work &work) {
            if (loads) both || buffer == 0 ? k(work) : v(work);
        });
    } else {
        setmaxnreg_inc<wgmma_consumer_registers(TILE_Q, true, 1)>();
        PipelineState<2> state;
        tiles.for_each<false>([&](const Work &work) {
            if (warp < WARPGROUP_WARPS)
                Consumer<true>(p, work, shared, state, warp).run();
            else
                Consumer<false>(p, work, shared, state, warp).run();
        });
    }
}
