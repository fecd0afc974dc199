// For quantized_mma.cu: how a k-block of each factor, and its scales, reach shared memory.
#include "device/decode.cu"
#include "device/mma.cu"
#include "matmul/quantized.cu"
#include "matmul/scheduler.cu"

// i8 by i8 goes to the tensor cores as it is. All else goes as Half.
constexpr bool INTEGERS = Quantized<A>::FORMAT == FORMAT_I8 && Quantized<B>::FORMAT == FORMAT_I8;
typedef Either<is_quantized<A>, f16, Stored<A>> Half;

constexpr int LOADERS = LOADER_WARPS ? LOADER_WARPS * WARP_THREADS : THREADS; // the first threads

template <int I> constexpr int ROW_BYTES = (TILE_K * CODE_BITS<I>) / 8;

// A stage holds A's codes, then B's, and then their scales as they came from memory.
template <int I> constexpr int FIRST_BYTE = I == A ? 0 : int(TILE_M) * ROW_BYTES<A>;
constexpr int CODE_BYTES = FIRST_BYTE<B> + TILE_N * ROW_BYTES<B>;

// With TMA_CODES, B lies in slabs that have one line of each row.
template <int I> constexpr int ROW_PITCH = (I == B && TMA_CODES) ? LINE_BYTES : ROW_BYTES<I>;
template <int I>
constexpr int LINE_PITCH = (I == B && TMA_CODES) ? int(TILE_N) * LINE_BYTES : LINE_BYTES;

// Where a byte of a row lies in a stage. A quad of lanes reads a run of bytes from one row, and the
// runs of each line are permuted so that the same run of neighbouring rows covers all banks. Rows
// that are 8 apart are permuted alike.
template <int I> DEVICE u32 staged_at(u32 row, u32 byte) {
    constexpr int RUN = VECTOR_BYTES * CODE_BITS<I> / CODE_BITS<B>;
    constexpr int WIDTH = ROW_BYTES<I> < LINE_BYTES ? ROW_BYTES<I> : LINE_BYTES;
    return FIRST_BYTE<I> + row * ROW_PITCH<I> + byte / LINE_BYTES * LINE_PITCH<I> +
           (byte % LINE_BYTES ^ row / (LINE_BYTES / WIDTH) % (WIDTH / RUN) * RUN);
}

// A thread copies some 16-byte chunks of every APART-th row. What lies past the end of k becomes
// zeros. Nothing that rows past the edge give is stored, so those of A stay as they are, and those
// of B repeat the first.
template <int I> struct CodeLoader {
    static constexpr int CHUNKS = ROW_BYTES<I> / VECTOR_BYTES, CHUNK_K = TILE_K / CHUNKS;
    static constexpr int ACROSS =
        shared_span(floor_power_of_two(LOADERS / 8), shared_span(CHUNKS, WARP_THREADS));
    static constexpr int APART = LOADERS / ACROSS / 8 * 8,
                         PASSES = (TILE_ROWS<I> + APART - 1) / APART;
    static_assert(ACROSS == CHUNKS || ACROSS * VECTOR_BYTES >= LINE_BYTES,
                  "a thread's chunks are permuted alike");

    const char *sources[PASSES];
    char *own;           // its first chunk in the first stage
    int rows_left, left; // from that chunk on, and the same of k

    // Row 0 of the whole matrix, at the tile's first k.
    static DEVICE const char *origin(const Parameters &p, const Tile &tile) {
        return (const char *)(data<I>(p.arguments) + batch_offset<I>(p, tile.batch)) +
               bytes_in(tile.k_begin);
    }
    static DEVICE i64 row_bytes(const Parameters &p, const Tile &tile, int row) {
        return row_offset<I>(p, stored_row<I>(p, tile.first_row<I>() + row)) *
               i64(sizeof(Stored<I>));
    }
    static DEVICE int rows_in(const Parameters &p, const Tile &tile) {
        const int left = rows_of<I>(p, tile) - tile.first_row<I>();
        return left < TILE_ROWS<I> ? left : TILE_ROWS<I>;
    }
    static DEVICE u32 bytes_in(u32 k) { return CODE_BITS<I> == 4 ? k / 2 : k * sizeof(Stored<I>); }

    DEVICE CodeLoader(const Parameters &p, const Tile &tile, char *stages) {
        const int row = threadIdx.x / ACROSS, chunk = threadIdx.x % ACROSS;
        own = stages + held(staged_at<I>(row, chunk * VECTOR_BYTES));
        const int inside = rows_in(p, tile);
        rows_left = row >= APART ? 0 : held((I == A ? inside : TILE_N) - row);
        left = tile.k_end - tile.k_begin - chunk * CHUNK_K;
        const char *const first = origin(p, tile) + chunk * VECTOR_BYTES;
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++)
            sources[pass] =
                first + row_bytes(p, tile, row + pass * APART < inside ? row + pass * APART : 0);
    }

    // The next k-block, to the stage so many bytes after the first.
    DEVICE void copy(int stage) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
#pragma unroll
            for (int chunk = 0; chunk < CHUNKS; chunk += ACROSS)
                if ((I == B && APART * ACROSS == LOADERS && (pass + 1) * APART <= TILE_N) ||
                    pass * APART < rows_left)
                    cp_async(own + stage + pass * APART * ROW_BYTES<I> + chunk * VECTOR_BYTES,
                             sources[pass] + chunk * VECTOR_BYTES, chunk * CHUNK_K < left);
            sources[pass] += ROW_BYTES<I>;
        }
        left -= TILE_K;
    }

    // Asks the L2 cache for the tile's rows, up to so much of k.
    static DEVICE void prefetch(const Parameters &p, const Tile &tile, int depth) {
        const int left = tile.k_end - tile.k_begin;
        const u32 bytes = bytes_in(left < depth ? left : depth) / VECTOR_BYTES * VECTOR_BYTES;
        const int row =
            threadIdx.x % WARP_THREADS * (LOADERS / WARP_THREADS) + threadIdx.x / WARP_THREADS;
        if (row < rows_in(p, tile) && bytes > 0)
            prefetch_bulk_l2(origin(p, tile) + row_bytes(p, tile, row), bytes);
    }
};

// An e2m1 times an e4m3 is exact in 16 bits, so NVFP4's scales multiply its codes as they are
// decoded. The largest of them fits that factor only over 2^PRESCALE_SHIFT.
constexpr int PRESCALE_SHIFT = 7;
template <int I> constexpr bool is_prescaled = (I == B && PRESCALED);

// The whole number that decoding takes off a code. The rest of the zero point joins the offset.
template <int I> SHARED_FUNCTION f32 decoded_zero(f32 zero) {
    return whole_zero_point(Quantized<I>::FORMAT, zero);
}

template <int I> constexpr bool has_scales = Quantized<I>::SCALE != 0;
template <int I>
constexpr bool has_biases = (Quantized<I>::FORMAT == FORMAT_U4 && Quantized<I>::ZERO != 0);
template <int I>
constexpr bool has_offsets = Quantized<I>::ZERO != 0 || Quantized<I>::OFFSET != 0 ||
                             decoded_zero<I>(Quantized<I>::ZERO_POINT) != Quantized<I>::ZERO_POINT;

// What the warps need of a factor's inner tensors in one k-block: a decoded element means
// decoded * scale + offset. Each table has a line for every SPAN of k, with a word for each row.
template <int I> struct ScaleTables {
    static constexpr int SPAN = shared_span(Quantized<I>::BLOCK_K, TILE_K), LINES = TILE_K / SPAN;
    static constexpr int SCALES = 0, OFFSETS = has_scales<I>, BIASES = OFFSETS + has_offsets<I>;
    static constexpr int COUNT = BIASES + has_biases<I>;
    static constexpr int LINE = TILE_ROWS<I> + SCALE_LINE_PADDING, WORDS = COUNT * LINES * LINE;

    // The two rows whose sums a lane holds lie side by side: g and g + 8 of B, 2t and 2t + 1 of A.
    static DEVICE int place(int row) {
        return I == A ? row : (row & ~15) + row % 8 * 2 + row / 8 % 2;
    }
    static DEVICE int line_at(int table, int line) { return (table * LINES + line) * LINE; }
};

// The tables of both factors, for one k-block. Two such sets take turns.
constexpr int TABLE_WORDS = ScaleTables<A>::WORDS + ScaleTables<B>::WORDS;
template <int I> constexpr int FIRST_WORD = I == A ? 0 : ScaleTables<A>::WORDS;

// A thread owns OWN neighbouring lines of one row. The tensors have any strides, so it copies the
// aligned words that hold each run of elements, along with the codes. Once they have landed, it
// fills its own part of the tables.
template <int I> struct ScaleLoader {
    typedef Quantized<I> Q;
    typedef ScaleTables<I> Tables;
    static constexpr int COUNT = (Q::SCALE != 0) + (Q::ZERO != 0) + (Q::OFFSET != 0);
    typedef Either<COUNT == 0, f32, Stored<Q::SCALE ? Q::SCALE : Q::ZERO>>
        Element; // of each of them

    static constexpr int SHARERS = scale_sharers(LOADERS, TILE_ROWS<I>, Tables::LINES);
    static constexpr int OWN = Tables::LINES / SHARERS, OWNERS = TILE_ROWS<I> * SHARERS;
    static constexpr int RUN = SCALES_IN_RUNS >> I & 1 ? OWN : 1;
    static constexpr int RUN_WORDS = covering_words(RUN, sizeof(Element));
    static constexpr int STAGE_WORDS = COUNT * OWN / RUN * RUN_WORDS * OWNERS;
    // Each run is whole aligned vectors, which take far fewer copies than its words.
    static constexpr bool IN_VECTORS =
        I == B && ALIGNED_SCALES && RUN * sizeof(Element) % VECTOR_BYTES == 0;
    static constexpr int VECTOR_LINES = VECTOR_BYTES / sizeof(Element);
    static_assert(LOADERS >= TILE_ROWS<I>, "each row has a thread");

    // By number among the tensors that it has.
    static constexpr int ZEROS = Q::SCALE != 0, OFFSETS = COUNT - 1;
    const char *rows[COUNT + !COUNT];
    int strides[COUNT + !COUNT]; // in bytes, from block to block
    char *staged;                // its first word in the first stage
    u32 *own;                    // the same in the first set of tables
    Index first_k, blocks;

    static DEVICE bool is_idle() {
        return !Tables::COUNT || (OWNERS < LOADERS && threadIdx.x >= OWNERS);
    }

    template <int T>
    DEVICE void point(const Parameters &p, const Tile &tile, Index row, int number) {
        if constexpr (T != 0) {
            CompanionRow<T> found;
            found.point(p, tile.batch, row);
            rows[number] = held((const char *)found.row);
            strides[number] =
                (RUN > 1 ? 1 : int(p.matrices[T].columns.stride)) * int(sizeof(Element));
        }
    }

    // Rows past the edge repeat the tile's first.
    DEVICE ScaleLoader(const Parameters &p, const Tile &tile, char *words, u32 *tables) {
        const int line = threadIdx.x % SHARERS * OWN;
        staged = words + held(threadIdx.x * (IN_VECTORS ? VECTOR_BYTES : 4));
        own = tables +
              held(FIRST_WORD<I> + Tables::line_at(0, line) + Tables::place(threadIdx.x / SHARERS));
        first_k = held(line * Tables::SPAN);
        blocks = block_at<I>(Index(p.k) - 1) + 1;
        Index row = tile.first_row<I>() + threadIdx.x / SHARERS;
        if (row >= rows_of<I>(p, tile)) row = tile.first_row<I>();
        if constexpr (COUNT > 0) row = stored_row<I>(p, row);
        point<Q::SCALE>(p, tile, row, 0);
        point<Q::ZERO>(p, tile, row, ZEROS);
        point<Q::OFFSET>(p, tile, row, OFFSETS);
    }

    // Of its line i in the k-block at k.
    DEVICE Index block_of(Index k, int i) const {
        return block_at<I>(k + first_k + i * Tables::SPAN);
    }
    DEVICE const char *element(int tensor, Index block) const {
        return rows[tensor] + i32(u32(block) * strides[tensor]);
    }
    static DEVICE int skew_of(const char *at) { return sizeof(Element) < 4 ? u32(u64(at)) & 3 : 0; }
    DEVICE u32 *word(int stage, int tensor, int i, int w) const {
        return (u32 *)(staged + stage) + ((tensor * OWN + i) / RUN * RUN_WORDS + w) * OWNERS;
    }

    DEVICE Vector<Element, VECTOR_LINES> *vector(int stage, int tensor, int i) const {
        return (Vector<Element, VECTOR_LINES> *)(staged + stage) +
               (tensor * OWN + i) / VECTOR_LINES * OWNERS;
    }

    DEVICE void prefetch(Index k) const {
#pragma unroll
        for (int tensor = 0; tensor < COUNT; tensor++)
            if (!is_idle() && block_of(k, 0) < blocks) prefetch_l2(element(tensor, block_of(k, 0)));
    }

    // Bytes `begin` up to `end` of an aligned word, and then zeros. cp.async reaches the whole
    // word, which only with RAGGED_SCALES may lie partly outside the tensor.
    static DEVICE void copy_word(u32 *to, const char *from, int begin, int end) {
        if (!RAGGED_SCALES || (begin == 0 && end == 4)) return cp_async_word(to, from, end);
        u32 bits = 0;
#pragma unroll 1
        for (int byte = begin; byte < end; byte++)
            bits |= u32(load_one((const u8 *)from + byte)) << 8 * byte;
        *to = bits;
    }

    // What lies past the last block becomes zeros.
    DEVICE void copy(int stage, Index k) const {
        if (is_idle()) return;
#pragma unroll
        for (int turn = 0; turn < COUNT * OWN; turn += IN_VECTORS ? VECTOR_LINES : RUN) {
            const int tensor = turn / OWN, i = turn % OWN, left = blocks - block_of(k, i);
            const char *const at = element(tensor, block_of(k, i));
            if constexpr (IN_VECTORS) {
                cp_async(vector(stage, tensor, i), at, left > 0);
                continue;
            }
            const int skew = skew_of(at);
            const int bytes =
                left <= 0 ? 0 : skew + (left < RUN ? left : RUN) * int(sizeof(Element));
#pragma unroll
            for (int w = 0; w < RUN_WORDS; w++) {
                const int rest = bytes - 4 * w;
                copy_word(word(stage, tensor, i, w), at - skew + 4 * w, w ? 0 : skew,
                          rest < 0   ? 0
                          : rest < 4 ? rest
                                     : 4);
            }
        }
    }

    DEVICE f32 value(int stage, Index k, int tensor, int i) const {
        if constexpr (IN_VECTORS)
            return scale_value(bit_cast<Vector<Element, VECTOR_LINES>>(
                                   Fragment(*(const Fragment *)vector(stage, tensor, i)))
                                   .at[i % VECTOR_LINES]);
        const int first = i / RUN * RUN, byte = i % RUN * sizeof(Element), w = byte / 4;
        const u32 low = *word(stage, tensor, first, w);
        const u32 high = w + 1 < RUN_WORDS ? *word(stage, tensor, first, w + 1) : 0;
        const u32 bits =
            __funnelshift_r(low, high, 8 * skew_of(element(tensor, block_of(k, first))));
        return scale_value(
            bit_cast<Vector<Element, 4 / sizeof(Element)>>(bits).at[byte % 4 / sizeof(Element)]);
    }

    // Gives whether any of its offsets is not zero.
    DEVICE bool fill(int stage, int set, Index k) const {
        if (is_idle()) return false;
        f32 scales[OWN], zeros[OWN], offsets[OWN];
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            scales[i] = Q::SCALE ? value(stage, k, 0, i) : 1;
            zeros[i] = Q::ZERO ? value(stage, k, ZEROS, i) : Q::ZERO_POINT;
            offsets[i] = Q::OFFSET ? value(stage, k, OFFSETS, i) : 0;
        }
        bool any_offset = false;
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const auto put = [&](int table, u32 bits) {
                own[set + Tables::line_at(table, i)] = bits;
            };
            const f32 whole = decoded_zero<I>(zeros[i]);
            if constexpr (is_prescaled<I>) {
                const f32 factor =
                    scales[i] * bit_cast<f32>(127 + E2M1_SHIFT<Half> - PRESCALE_SHIFT << 23);
                put(Tables::SCALES, pack<Half>(factor, factor));
            } else if constexpr (has_scales<I>) {
                put(Tables::SCALES, bit_cast<u32>(scales[i]));
            }
            if constexpr (has_biases<I>) put(Tables::BIASES, zero_addend<Half>(whole));
            if constexpr (has_offsets<I>) {
                const f32 offset = fma(whole - zeros[i], scales[i], offsets[i]);
                put(Tables::OFFSETS, bit_cast<u32>(offset));
                any_offset |= offset != 0;
            }
        }
        return any_offset;
    }
};

constexpr int STAGE_BYTES = quantized_stage_bytes(
    CODE_BYTES, ScaleLoader<A>::STAGE_WORDS + ScaleLoader<B>::STAGE_WORDS, TMA_CODES);

DEVICE u32 *tables_after(char *stages) { return (u32 *)(stages + STAGES * STAGE_BYTES); }
