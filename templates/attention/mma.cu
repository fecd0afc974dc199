// Tensor cores from sm_80 on. A block owns a tile of rows, and its four warps divide them. For
// decoding, where a tile has fewer than 64, the warps also divide each block of keys, and merge at
// the end. Blocks of K and V take turns to arrive, up to 2 STAGES - 1 of them ahead. In a ragged or
// paged call the kernel is persistent.
#pragma slot constants

#include "attention/f32_products.cu"
#include "attention/gather.cu"
#include "attention/half_products.cu"
#include "attention/scheduler.cu"
#include "attention/shares.cu"

typedef Stored<OUT_AT> Element;
template <int I>
constexpr bool is_multiplied = same<Stored<I>, Element> ||
                               (is_half<Element> && sizeof(Stored<I>) == 1);
static_assert(is_multiplied<Q> && is_multiplied<K> && is_multiplied<V>, "mma_sync takes one type");

constexpr int WARPS = MMA_WARPS, THREADS = WARP_THREADS * WARPS, APART = THREADS / 8;
constexpr int ROW_WARPS = TILE_Q < MMA_ROWS ? TILE_Q / 16 : WARPS, KEY_WARPS = WARPS / ROW_WARPS;
constexpr int STRIPS = TILE_Q / 16 / ROW_WARPS, KEYS = TILE_KV / KEY_WARPS;

typedef Either<is_half<Element>, HalfProducts<Element, STRIPS, KEYS>, F32Products<STRIPS, KEYS>>
    Products;

struct Shared {
    char q[slab_count(HEAD, sizeof(Element))][TILE_Q * LINE_BYTES];
    char k[STAGES][slab_count(HEAD, sizeof(Stored<K>))][TILE_KV * LINE_BYTES];
    char v[STAGES][slab_count(HEAD_V, sizeof(Stored<V>))][TILE_KV * LINE_BYTES];
};

// The same memory, once the keys are done.
struct Merging {
    f32 accum[KEY_WARPS][TILE_Q][HEAD_V + MERGE_PADDING];
    Online<f32> totals[KEY_WARPS][TILE_Q];
};
static_assert(STAGED_BYTES == 0 || (STAGES == 1 && KEY_WARPS == 1),
              "await_copy must wait for every copy, and a warp must own its rows");
static_assert(SHARED_BYTES - STAGED_BYTES == (KEY_WARPS > 1 && sizeof(Merging) > sizeof(Shared)
                                                  ? sizeof(Merging)
                                                  : sizeof(Shared)),
              "the host gives other shared memory");

// Queries in fp8 are widened on their way.
template <class Code>
DEVICE void load_query(const Parameters &p, const Work &work, Shared &shared, int pass) {
    if constexpr (sizeof(Code) > 1) {
        copy_query<THREADS>(p, work, shared.q, pass);
    } else {
        const Row own = row_at(p, work, pass * APART + own_line<THREADS>());
#pragma unroll
        for (int slab = 0; slab < slab_count(HEAD, 2); slab++) {
            const int column = slab * SLAB_COLUMNS + own_chunk<Element>();
            Vector<u32, 2> codes = {};
            if (own.exists && column < p.d)
                codes = load<2>((const u32 *)(row_of<Q>(p, work.sequence, own) + column));
            *(Fragment *)own_place<THREADS>(shared.q[slab], pass) =
                decode_words<Element, Code>(codes.at[0], codes.at[1]);
        }
    }
}

// Rows with one stride from each to the next. Each `copy` moves on to the block below.
template <int I, bool GATHERED = GATHERS> struct KvBlocks {
    int key; // of this thread's first line, counted from the first key in use
    KvCursor<I> cursor;

    DEVICE KvBlocks(const Parameters &p, const Work &work)
        : key(work.key - work.first + own_line<THREADS>()),
          cursor(work.kv().cursor<I>(p, key + work.first, own_chunk<Stored<I>>())) {}

    template <int SLABS, int BYTES>
    DEVICE void copy(const Parameters &p, const Work &, char (&slabs)[SLABS][BYTES]) {
        KvCursor<I> from = cursor;
#pragma unroll
        for (int pass = 0; pass < TILE_KV / APART; pass++, from.advance(p, APART))
            copy_line<THREADS, SLABS>(slabs, pass, from.row, key >= -pass * APART,
                                      int(I == K ? p.d : p.dv));
        key -= TILE_KV;
        cursor.advance(p, -TILE_KV);
    }
};

template <int I> struct KvBlocks<I, true> {
    int key;
    KvGather<I, THREADS> gather;

    DEVICE KvBlocks(const Parameters &p, const Work &work) : key(work.key) {
        gather.look_up(p, work, key);
    }

    template <class Slabs> DEVICE void copy(const Parameters &p, const Work &work, Slabs &slabs) {
        gather.copy(p, gather.rows(p, work, key), slabs);
        gather.look_up(p, work, key -= TILE_KV);
    }
};

template <int I> struct KvLoader {
    KvBlocks<I> blocks;
    int left, stage = 0;

    DEVICE KvLoader(const Parameters &p, const Work &work) : blocks(p, work), left(work.blocks) {}

    template <class Stages>
    DEVICE void copy_next(const Parameters &p, const Work &work, Stages &stages) {
        if (left-- > 0) blocks.copy(p, work, stages[stage]);
        cp_async_commit();
        stage = STAGES > 1 && stage + 1 < STAGES ? stage + 1 : 0;
    }
};

DEVICE void await_copy() {
    cp_async_wait<2 * STAGES - 2>();
    __syncthreads();
}

DEVICE void merge_warps(const Parameters &p, const Work &work, const OnlineSoftmax<KEYS> &softmax,
                        const f32 (&accum)[HEAD_V / 2], int row, int part) {
    Merging &shared = *(Merging *)shared_memory();
    __syncthreads();
#pragma unroll
    for (int r = 0; r < 2; r++) {
        const Online<f32> total = softmax.total(p, r);
        if (own_column() == 0) shared.totals[part][row + own_row(r)] = total;
#pragma unroll
        for (int i = 2 * r; i < HEAD_V / 2; i += 4)
            *(Vector<f32, 2> *)&shared.accum[part][row + own_row(r)][Products::value_column(i)] = {
                {accum[i], accum[i + 1]}};
    }
    __syncthreads();
    const int rows = lesser(int(work.sequence.queries(p) * p.pack.value) - work.row, TILE_Q);
#pragma unroll 1
    for (int item = threadIdx.x; item < rows * HEAD_V / 4; item += THREADS) {
        const int r = item / (HEAD_V / 4), column = item % (HEAD_V / 4) * 4;
        Partial parts[KEY_WARPS];
#pragma unroll
        for (int w = 0; w < KEY_WARPS; w++)
            parts[w] = {shared.totals[w][r], *(Vector<f32, 4> *)&shared.accum[w][r][column]};
        const Partial all = merge(parts);
        const Row own = row_at(p, work, r);
        const f32 factor = settle(p, work, own, all.total, column == 0);
        if (work.sequence.splits(p) > 1)
            RowWriter<true>(p, work, own, factor).put(column, all.accum);
        else
            RowWriter<false>(p, work, own, factor).put(column, all.accum);
    }
}

DEVICE void attend(const Parameters &p, const Work &work, int index) {
    Shared &shared = *(Shared *)shared_memory();
    const int warp = uniform(threadIdx.x / WARP_THREADS),
              part = KEY_WARPS > 1 ? warp / ROW_WARPS : 0;
    const int row = warp % ROW_WARPS * STRIPS * 16;
    KvLoader<K> k(p, work);
    KvLoader<V> v(p, work);
#pragma unroll
    for (int pass = 0; pass < TILE_Q / APART; pass++) load_query<Stored<Q>>(p, work, shared, pass);
#pragma unroll
    for (int s = 0; s < STAGES; s++) {
        k.copy_next(p, work, shared.k);
        if (s < STAGES - 1) v.copy_next(p, work, shared.v);
    }

    OnlineSoftmax<KEYS> softmaxes[STRIPS];
    f32 accum[STRIPS][HEAD_V / 2] = {};
#pragma unroll
    for (int i = 0; i < STRIPS; i++) {
        softmaxes[i].start(p, work, row + 16 * i);
        fetch_staged(p, work, row + 16 * i, work.key);
    }
#pragma unroll 1
    for (int block = 0, stage = 0; block < work.blocks; block++, stage = k.stage) {
        const int key = work.key - block * TILE_KV + part * KEYS;
        f32 s[STRIPS][KEYS / 2] = {};
        Products products;
#pragma unroll
        for (int i = 0; i < STRIPS; i++) softmaxes[i].read_mask(p, work, key);
        await_copy();
        v.copy_next(p, work, shared.v);
        Products::find_scores(shared.q, shared.k[stage], row, part * KEYS, s);
        await_copy();
        k.copy_next(p, work, shared.k);
#pragma unroll
        for (int i = 0; i < STRIPS; i++) {
            softmaxes[i].score(p, work, row + 16 * i, key, s[i]);
            if (block + 1 < work.blocks) fetch_staged(p, work, row + 16 * i, key - TILE_KV);
            softmaxes[i].step(p, s[i]);
            softmaxes[i].correct(accum[i]);
            products.take_weights(i, s[i]);
        }
        products.add_values(p, shared.v[stage], part * KEYS, accum);
    }
    cp_async_wait<0>();

    if constexpr (KEY_WARPS > 1) {
        merge_warps(p, work, softmaxes[0], accum[0], row, part);
    } else {
        const Place place = place_at<TILE_Q>(p, uniform(index)); // anew, to spare registers
#pragma unroll
        for (int i = 0; i < STRIPS; i++) {
            f32 factors[2];
            softmaxes[i].finish(p, place, row + 16 * i, factors);
            if (place.sequence.splits(p) > 1)
                deliver<true>(p, place, row + 16 * i, factors, accum[i], Products::value_column);
            else
                deliver<false>(p, place, row + 16 * i, factors, accum[i], Products::value_column);
        }
    }
}

template <int I> DEVICE void prefetch_key(const Parameters &p, const KvAccessor &kv, Index key) {
    const Stored<I> *const row = kv.cursor<I>(p, key, 0).row;
#pragma unroll
    for (int column = 0; column < (I == K ? HEAD : HEAD_V); column += LINE_BYTES / sizeof(*row))
        if (column < (I == K ? p.d : p.dv)) prefetch_l2(row + column);
}

// A step of decoding mostly waits for memory, and its keys are old but for the last. So the first
// ones of the block's split start on their way while the kernel before still runs.
DEVICE void prefetch_keys(const Parameters &p) {
    const Place place = place_at<TILE_Q>(p, blockIdx.x);
    const KvAccessor kv = {place.sequence, divide(place.head, p.group)};
    const Index length = place.sequence.guess_keys(p), seen = lesser(length, Index(p.window));
    const Index blocks = (seen + TILE_KV - 1) / TILE_KV + Index(p.splits.value) - 1;
    const Index each = divide(blocks, p.splits) * TILE_KV, above = place.split * each;
    const Index count = lesser(lesser(each, Index(p.early_keys)), seen - above);
#pragma unroll 1
    for (Index i = threadIdx.x; i < count; i += THREADS) {
        prefetch_key<K>(p, kv, length - 1 - above - i);
        prefetch_key<V>(p, kv, length - 1 - above - i);
    }
}

KERNEL(THREADS, 1) attention_mma(const __grid_constant__ Parameters p) {
    if constexpr (SHARES) {
        Shares<THREADS> shares(p);
        // After the kernel for the longer sequences, it takes each SM as that leaves it.
        if (p.follows)
            pdl_overlap();
        else
            pdl_sync();
        shares.start();
        shares.for_each<true>([&](const Work &work) { attend(p, work, 0); });
        if (blockIdx.x == gridDim.x - 1) pdl_wait();
    } else if constexpr (SCHEDULED) {
        pdl_sync();
#pragma unroll 1
        for (int turn = 0; tile_index(p, turn) < tile_count(p); turn++) {
            attend(p, work_at<TILE_Q, TILE_KV>(p, tile_index(p, turn)), tile_index(p, turn));
            __syncthreads();
        }
    } else {
        if (KEY_WARPS > 1 && p.early_keys) prefetch_keys(p);
        pdl_sync();
        attend(p, work_at<TILE_Q, TILE_KV>(p, blockIdx.x), blockIdx.x);
    }
}
