// How inner scales, zero points and offsets reach a Hopper kernel's stages. They have any strides
// and dtypes, which TMA does not take. So the producer's spare warps load them in turn, and the
// consumers find them in shared memory beside the k-block's codes.
#include "matmul/quantized.cu"
#include "matmul/spare_warps.cu"

constexpr int GROUPS = TILE_K / (GROUP_K ? GROUP_K : TILE_K); // in a k-block

// The loads that a lane has in flight, by whether it has lent most of its registers.
constexpr __device__ int scale_loads(bool lends) { return (lends ? 8 : 32) / (GATHERS ? 2 : 1); }

// An element from each of COUNT rows of the inner tensor T. With a T of 0 there is no tensor.
template <int T, int COUNT> struct CompanionElements {
    const Stored<T> *matrix;
    i64 rows[COUNT];
    Stored<T> elements[COUNT];

    DEVICE CompanionElements(const Parameters &p, int batch) {
        if constexpr (T != 0) matrix = data<T>(p.arguments) + batch_offset<T>(p, batch);
    }
    DEVICE void point(const Parameters &p, int i, int row) {
        if constexpr (T != 0) rows[i] = row_offset<T>(p, row);
    }
    DEVICE void fetch(const Parameters &p, int i, int block) {
        if constexpr (T != 0)
            elements[i] = load_one(matrix + block * p.matrices[T].columns.stride + rows[i]);
    }
    DEVICE f32 value(int i, f32 absent) const { return T != 0 ? scale_value(elements[i]) : absent; }
};

// What one group of one row has. An element means (code - zero) * scale + offset.
struct GroupScales {
    f32 scale, zero, offset;
};

// Where row `row` of the tile has its scales. Rows past the edge repeat the last.
template <int I> DEVICE int scaled_row(const Parameters &p, const Tile &tile, int row) {
    const int own = tile.first_row<I>() + row, last = rows_of<I>(p, tile) - 1;
    return stored_row<I>(p, own < last ? own : last);
}

// A warp asks the L2 cache for those at `k` of every APART-th row.
template <int I, int APART>
DEVICE void prefetch_scales(const Parameters &p, const Tile &tile, int k) {
    typedef Quantized<I> Q;
#pragma unroll 1
    for (int row = threadIdx.x % WARP_THREADS * APART; row < TILE_ROWS<I>;
         row += WARP_THREADS * APART) {
        const int stored = scaled_row<I>(p, tile, row);
        CompanionRow<Q::SCALE>::prefetch(p, tile.batch, stored, block_at<I>(k));
        CompanionRow<Q::ZERO>::prefetch(p, tile.batch, stored, block_at<I>(k));
        CompanionRow<Q::OFFSET>::prefetch(p, tile.batch, stored, block_at<I>(k));
    }
}

// A warp loads those of factor I for one tile, a k-block at a time: for each group, and for every
// APART-th row. A lane has about LOADS in flight. Groups past the end of k repeat the last, and
// their codes meet only zeros.
template <int I, int APART, int LOADS> struct ElementScaleLoader {
    typedef Quantized<I> Q;
    static constexpr int ROWS = TILE_ROWS<I> / APART;
    static constexpr int PASS_ROWS = WARP_THREADS / GROUPS,
                         PASSES = (ROWS + PASS_ROWS - 1) / PASS_ROWS;
    static constexpr int MOST = LOADS >> (Q::ZERO != 0) + (Q::OFFSET != 0);
    static constexpr int AT_ONCE = PASSES < MOST ? PASSES : MOST;
    static constexpr bool KEEPS_ROWS = 2 * PASSES <= MOST; // there is room for where they start
    static_assert(WARP_THREADS % GROUPS == 0, "a lane keeps to one group");

    const Parameters &p;
    const Tile &tile;
    CompanionElements<Q::SCALE, AT_ONCE> scales = {p, tile.batch};
    CompanionElements<Q::ZERO, AT_ONCE> zeros = {p, tile.batch};
    CompanionElements<Q::OFFSET, AT_ONCE> offsets = {p, tile.batch};

    static DEVICE int group() { return threadIdx.x % GROUPS; }
    static DEVICE int index(int pass) {
        return threadIdx.x % WARP_THREADS / GROUPS + pass * PASS_ROWS;
    }

    DEVICE void point(int i, int pass) {
        const int row = scaled_row<I>(p, tile, index(pass) * APART);
        scales.point(p, i, row), zeros.point(p, i, row), offsets.point(p, i, row);
    }

    DEVICE ElementScaleLoader(const Parameters &p, const Tile &tile) : p(p), tile(tile) {
#pragma unroll
        for (int i = 0; i < AT_ONCE * KEEPS_ROWS; i++) point(i, i);
    }

    DEVICE void prefetch(int k) const { prefetch_scales<I, APART>(p, tile, k); }

    // Starts the loads of the k-block at `k`, from this pass on.
    DEVICE void fetch(int k, int first = 0) {
        const int own_k = k + group() * GROUP_K;
        const int block = block_at<I>(own_k < int(p.k) ? own_k : int(p.k) - 1);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (!KEEPS_ROWS) point(i, first + i);
            scales.fetch(p, i, block), zeros.fetch(p, i, block), offsets.fetch(p, i, block);
        }
    }

    // After fetch(k): calls put(group, index, scales) with each, where `index` counts the rows that
    // were loaded.
    template <class Put> DEVICE void finish(int k, const Put &put) {
#pragma unroll 1
        for (int first = 0;; fetch(k, first)) {
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                if (ROWS % (AT_ONCE * PASS_ROWS) == 0 || index(first + i) < ROWS)
                    put(group(), index(first + i),
                        GroupScales{scales.value(i, 1), zeros.value(i, Q::ZERO_POINT),
                                    offsets.value(i, 0)});
            first += AT_ONCE;
            if (PASSES == AT_ONCE || first >= PASSES) break;
        }
    }
};

// The elements that SCALE_RUN k-blocks have in one row of the inner tensor T.
template <int T> struct CompanionVector {
    static constexpr int STEP = GROUPS * sizeof(Stored<T>), WORDS = T ? SCALE_RUN * STEP / 4 : 0;
    Vector<u32, WORDS + !WORDS> words;

    DEVICE void fetch(const Parameters &p, int batch, int row, int block) {
        if constexpr (T != 0)
            words = load<WORDS>((const u32 *)(data<T>(p.arguments) + batch_offset<T>(p, batch) +
                                              row_offset<T>(p, row) + block));
    }
    DEVICE f32 value(int group, f32 absent) const {
        constexpr int IN_WORD = T ? 4 / sizeof(Stored<T>) : 1;
        if constexpr (T == 0)
            return absent;
        else
            return scale_value(bit_cast<Vector<Stored<T>, IN_WORD>>(words.at[group / IN_WORD])
                                   .at[group % IN_WORD]);
    }
    // Moves the next k-block's to the front.
    DEVICE void advance() {
#pragma unroll
        for (int w = 0; w + STEP / 4 < WORDS; w++)
            words.at[w] = STEP >= 4
                              ? words.at[w + STEP / 4]
                              : __funnelshift_r(words.at[w], words.at[(w + 1) % WORDS], 8 * STEP);
    }
};

// The same as ElementScaleLoader, where scales lie along k in aligned vectors. Each row is a cache
// line of its own, whose load holds up wgmma's reads of shared memory, so one serves SCALE_RUN
// k-blocks.
template <int I, int APART> struct VectorScaleLoader {
    typedef Quantized<I> Q;
    static constexpr int ROWS = TILE_ROWS<I> / APART,
                         PASSES = (ROWS + WARP_THREADS - 1) / WARP_THREADS;

    const Parameters &p;
    const Tile &tile;
    CompanionVector<Q::SCALE> scales[PASSES];
    CompanionVector<Q::ZERO> zeros[PASSES];
    CompanionVector<Q::OFFSET> offsets[PASSES];

    DEVICE VectorScaleLoader(const Parameters &p, const Tile &tile) : p(p), tile(tile) {}

    static DEVICE int index(int pass) { return threadIdx.x % WARP_THREADS + pass * WARP_THREADS; }
    static DEVICE bool has_row(int pass) {
        return (pass + 1) * WARP_THREADS <= ROWS || index(pass) < ROWS;
    }

    DEVICE void advance() {
#pragma unroll
        for (int i = 0; i < PASSES; i++)
            scales[i].advance(), zeros[i].advance(), offsets[i].advance();
    }

    DEVICE void prefetch(int k) const { prefetch_scales<I, APART>(p, tile, k); }

    // For the k-block at `k`, and the rest of its run.
    DEVICE void fetch(int k) {
        const int skipped = u32(k) / TILE_K % SCALE_RUN,
                  block = (u32(k) / TILE_K - skipped) * GROUPS;
#pragma unroll
        for (int i = 0; i < PASSES; i++) {
            const int row = scaled_row<I>(p, tile, has_row(i) ? index(i) * APART : 0);
            scales[i].fetch(p, tile.batch, row, block);
            zeros[i].fetch(p, tile.batch, row, block);
            offsets[i].fetch(p, tile.batch, row, block);
        }
#pragma unroll 1
        for (int i = 0; i < skipped; i++) advance();
    }

    template <class Put> DEVICE void finish(int, const Put &put) {
#pragma unroll
        for (int e = 0; e < PASSES * GROUPS; e++) {
            const int i = e / GROUPS, group = e % GROUPS;
            if (has_row(i))
                put(group, index(i),
                    GroupScales{scales[i].value(group, 1), zeros[i].value(group, Q::ZERO_POINT),
                                offsets[i].value(group, 0)});
        }
        advance();
    }
};

template <int I, int APART, int LOADS>
using GroupScaleLoader =
    Either<SCALE_RUN != 0, VectorScaleLoader<I, APART>, ElementScaleLoader<I, APART, LOADS>>;
