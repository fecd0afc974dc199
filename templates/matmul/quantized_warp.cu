// For quantized_mma.cu: how a warp multiplies WARP_M rows of A by WARP_N of B, over its part of a
// k-block.
//
// B is the tensor cores' left operand. Of each 16-byte chunk of a row of B, lane t of a quad gets
// word t, and it reads the same values of k from A. The order of k within a product is free, so the
// codes serve as they lie. Sums over one group of k, which shares its scales, are scaled in f32.
#include "matmul/quantized_stages.cu"

static_assert(is_quantized<B> && CODE_BITS<A> >= CODE_BITS<B>, "B has the narrower codes");
static_assert(!has_offsets<A> || (!has_offsets<B> && Quantized<B>::FORMAT != FORMAT_U4),
              "the zeros past the end of k must cancel the other factor's offsets");

constexpr int CHUNK_K = 8 * VECTOR_BYTES / CODE_BITS<B>, LANE_K = CHUNK_K / 4;
constexpr int A_TILES = WARP_M / 8, B_TILES = WARP_N / 16;

template <int I> constexpr bool scales_sums = (has_scales<I> && !is_prescaled<I>) || has_offsets<I>;
constexpr bool GROUPED = scales_sums<A> || scales_sums<B>;
constexpr int GROUP_K =
    !GROUPED ? 32
             : shared_span(Quantized<A>::BLOCK_K,
                           shared_span(PRESCALED ? 0 : Quantized<B>::BLOCK_K, SLICE_K));
constexpr int GROUP_CHUNKS = (GROUP_K + CHUNK_K - 1) / CHUNK_K;
static_assert(GROUP_K >= (INTEGERS ? 32 : 16), "one mma stays within a group");

// A lane's part of one chunk, as the tensor cores take it.
typedef Vector<u32, INTEGERS ? 1 : LANE_K / 2> Operand;
typedef Either<INTEGERS, i32, f32> Sum;

// Decoded values of B are too small by 2^DECODED_SHIFT, and so are the ones that stand in for them.
// The finished sums make up for that.
constexpr int DECODED_SHIFT = PRESCALED                           ? PRESCALE_SHIFT
                              : Quantized<B>::FORMAT == FORMAT_U4 ? INTEGER_SHIFT<Half>
                                                                  : 0;
constexpr u32 ONES = INTEGERS ? 0x01010101 : POWER_PAIR<Half, -DECODED_SHIFT>;

// With a = decoded * scale + offset and b likewise, a product has these terms. In the last two, the
// codes of the factor with the offsets give way to ones.
enum Term { A_OFFSETS = A, B_OFFSETS = B, CODES };

// What the decoder of a 4-bit format is given when the tables have nothing for it.
template <int I> DEVICE u32 usual_constant() {
    return Quantized<I>::FORMAT == FORMAT_U4
               ? zero_addend<Half>(decoded_zero<I>(Quantized<I>::ZERO_POINT))
               : POWER_PAIR<Half, E2M1_SHIFT<Half>>;
}

template <int I> DEVICE Operand decode(const u32 *words, u32 constant) {
    constexpr int COUNT = sizeof(Operand) / sizeof(u32);
    Vector<u32, CODE_BITS<I> == 4 ? 4 : COUNT> own;
    if constexpr (Quantized<I>::FORMAT == FORMAT_U4) {
        own = decode_u4<Half>(words[0], constant);
    } else if constexpr (Quantized<I>::FORMAT == FORMAT_E2M1) {
        own = decode_e2m1<Half>(words[0], constant);
    } else {
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            if constexpr (is_quantized<I> && !INTEGERS)
                own.at[i] = decode_pair<Half>(Stored<I>(), words[i / 2], i % 2);
            else
                own.at[i] = words[i];
        }
        if constexpr (COUNT == 4) { // into the order that the 4-bit decoders give
            const auto in_order = own;
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                own.at[i] =
                    prmt(in_order.at[i / 2], in_order.at[i / 2 + 2], i % 2 ? 0x7632 : 0x5410);
        }
    }
    return own;
}

constexpr int WARPS_M = TILE_M / WARP_M, WARPS_N = TILE_N / WARP_N;
constexpr int WARPS_K = (THREADS / WARP_THREADS - LOADER_WARPS) / (WARPS_M * WARPS_N),
              WARP_K = TILE_K / WARPS_K;
static_assert(WARP_K % SLICE_K == 0, "a warp takes whole slices of a k-block");

// Where a k-block is: its stage in bytes after the first, and its set of tables in words.
struct KBlock {
    int stage, set;
};

// Below, k counts from the start of the warp's part of a k-block.
struct WarpProduct {
    typedef Vector<u32, LANE_K * CODE_BITS<A> / 32> WordsOfA;

    int row, column, depth; // its first rows of A and of B in the tile, and its number along k
    const char *stages;
    u32 places[2];        // where a lane reads A and B in a stage, at a k of 0
    const u32 *tables[2]; // the same, in the first set
    Accum accum[B_TILES][A_TILES][4] = {};

    static DEVICE u32 lane() { return threadIdx.x % WARP_THREADS; }

    DEVICE WarpProduct(char *shared) : stages(shared) {
        const u32 warp = threadIdx.x / WARP_THREADS - LOADER_WARPS;
        row = warp % WARPS_M * WARP_M;
        column = warp / WARPS_M % WARPS_N * WARP_N;
        depth = warp / (WARPS_M * WARPS_N);
        const u32 k = depth * WARP_K, own_k = k + lane() % 4 * LANE_K;
        places[A] = held(staged_at<A>(NORM ? 0 : row + lane() / 4, own_k * CODE_BITS<A> / 8));
        places[B] = held(
            staged_at<B>(column + lane() % 16, k * CODE_BITS<B> / 8 + lane() / 16 * VECTOR_BYTES));
        const u32 line_a = k / ScaleTables<A>::SPAN,
                  line_b = (PRESCALED ? own_k : k) / ScaleTables<B>::SPAN;
        tables[A] =
            tables_after(shared) + held(ScaleTables<A>::line_at(0, line_a) + row + lane() % 4 * 2);
        tables[B] = tables_after(shared) + held(FIRST_WORD<B> + ScaleTables<B>::line_at(0, line_b) +
                                                column + lane() / 4 * 2);
    }

    // From a lane's place, so many rows down and on to the chunk that holds k.
    template <int I> DEVICE const char *codes(const KBlock &from, int rows, int k) const {
        const u32 byte = k / CHUNK_K * CHUNK_K * CODE_BITS<I> / 8;
        return stages + (places[I] ^ byte % LINE_BYTES) + from.stage +
               (rows * ROW_PITCH<I> + byte / LINE_BYTES * LINE_PITCH<I>);
    }

    // A lane's two words of a table, so many rows down.
    template <int I, class T>
    DEVICE Vector<T, 2> look_up(const KBlock &from, int table, int rows, int k) const {
        const u32 *const at = tables[I] + from.set +
                              (ScaleTables<I>::line_at(table, k / ScaleTables<I>::SPAN) + rows);
        const Vector<u32, 2> words = *(const Vector<u32, 2> *)at;
        return {{bit_cast<T>(words.at[0]), bit_cast<T>(words.at[1])}};
    }

    // Row g of tile i, in the chunk that holds k. A group of half a chunk has only its own lanes'.
    template <Term TERM> DEVICE Operand read_a(const KBlock &from, int i, int k) const {
        const WordsOfA words = *(const WordsOfA *)codes<A>(from, 8 * i, k);
        Operand own = decode<A>(words.at, usual_constant<A>());
        const bool in_group = GROUP_K >= CHUNK_K || lane() % 4 / 2 == k / GROUP_K % 2;
#pragma unroll
        for (u32 &word : own.at) word = !in_group ? 0 : TERM == A_OFFSETS ? ONES : word;
        return own;
    }

    // Rows g and g + 8 of tile j in the chunk at k, and then in the next.
    DEVICE Fragment read_b(const KBlock &from, int j, int k) const {
        return ldmatrix_x4(codes<B>(from, 16 * j, k));
    }

    // Adds the products over one chunk of a group, which starts at k. `second` says which of the
    // two in `words` that is.
    template <Term TERM, class T>
    DEVICE void multiply(const KBlock &from, int j, int k, const Fragment &words, bool second,
                         const Operand (&a)[A_TILES][GROUP_CHUNKS], int chunk,
                         T (&sums)[A_TILES][4]) const {
        if constexpr (same<T, i32>) {
#pragma unroll
            for (int i = 0; i < A_TILES && second; i++)
                mma_sync<i8>(sums[i], TERM == B_OFFSETS ? splat<4>(ONES) : words,
                             a[i][chunk - 1].at[0], a[i][chunk].at[0]);
        } else {
            typedef ScaleTables<B> Tables;
            Vector<u32, 2> constants = splat<2>(usual_constant<B>());
            if constexpr (has_biases<B> || PRESCALED)
                constants =
                    PRESCALED ? look_up<B, u32>(from, Tables::SCALES, 16 * j, k / CHUNK_K * CHUNK_K)
                              : look_up<B, u32>(from, Tables::BIASES, 16 * j, k);
            const Operand upper = decode<B>(words.at + 2 * second, constants.at[0]);
            const Operand lower = decode<B>(words.at + 2 * second + 1, constants.at[1]);
#pragma unroll
            for (int w = 0; w < LANE_K / 2; w += 2) {
                const Fragment left = {
                    {upper.at[w], lower.at[w], upper.at[w + 1], lower.at[w + 1]}};
#pragma unroll
                for (int i = 0; i < A_TILES; i++)
                    mma_sync<Half>(sums[i], TERM == B_OFFSETS ? splat<4>(ONES) : left,
                                   a[i][chunk].at[w], a[i][chunk].at[w + 1]);
            }
        }
    }

    // What this term multiplies the sums of a lane's two rows by.
    template <Term TERM, int I>
    DEVICE Vector<f32, 2> factors(const KBlock &from, int rows, int k) const {
        if constexpr (TERM == I)
            return look_up<I, f32>(from, ScaleTables<I>::OFFSETS, rows, k);
        else if constexpr (has_scales<I> && !is_prescaled<I>)
            return look_up<I, f32>(from, ScaleTables<I>::SCALES, rows, k);
        else
            return splat<2>(1.0f);
    }

    template <Term TERM> DEVICE void add(const KBlock &from) {
        Fragment words[B_TILES];
#pragma unroll
        for (int k = 0; k < WARP_K; k += GROUP_K) {
            Operand a[A_TILES][GROUP_CHUNKS];
#pragma unroll
            for (int i = 0; i < A_TILES * GROUP_CHUNKS; i++)
                a[i % A_TILES][i / A_TILES] =
                    read_a<TERM>(from, i % A_TILES, k + i / A_TILES * CHUNK_K);
            Sum sums[A_TILES][4];
#pragma unroll
            for (int j = 0; j < B_TILES; j++) {
                // The sums of A's rows serve every tile of B.
                const bool fresh = TERM != B_OFFSETS || j == 0;
#pragma unroll
                for (int e = 0; e < 4 * A_TILES && fresh; e++) sums[e / 4][e % 4] = 0;
#pragma unroll
                for (int chunk = 0; chunk < GROUP_CHUNKS && fresh; chunk++) {
                    const int within = (k + chunk * CHUNK_K) % (2 * CHUNK_K);
                    if (within == 0)
                        words[j] =
                            TERM == B_OFFSETS ? Fragment{} : read_b(from, j, k + chunk * CHUNK_K);
                    if constexpr (GROUPED)
                        multiply<TERM>(from, j, k + chunk * CHUNK_K, words[j], within >= CHUNK_K, a,
                                       chunk, sums);
                    else
                        multiply<TERM>(from, j, k + chunk * CHUNK_K, words[j], within >= CHUNK_K, a,
                                       chunk, accum[j]);
                }
                if constexpr (GROUPED) add_scaled<TERM>(from, j, k, sums);
            }
        }
    }

    template <Term TERM>
    DEVICE void add_scaled(const KBlock &from, int j, int k, const Sum (&sums)[A_TILES][4]) {
        const Vector<f32, 2> of_b = factors<TERM, B>(from, 16 * j, k);
#pragma unroll
        for (int i = 0; i < A_TILES; i++) {
            const Vector<f32, 2> of_a = factors<TERM, A>(from, 8 * i, k);
#pragma unroll
            for (int e = 0; e < 4; e++)
                accum[j][i][e] = Accum(
                    fma(f32(sums[i][e]), of_a.at[e % 2] * of_b.at[e / 2], f32(accum[j][i][e])));
        }
    }

    template <class Sums> DEVICE void write_to(Sums &sums) const {
#pragma unroll
        for (int e = 0; e < 4 * A_TILES * B_TILES; e++) {
            const int j = e / (4 * A_TILES), i = e / 4 % A_TILES;
            sums[row + 8 * i + lane() % 4 * 2 + e % 2]
                [column + 16 * j + e / 2 % 2 * 8 + lane() / 4] =
                    accum[j][i][e % 4] * (1 << DECODED_SHIFT);
        }
    }
};
