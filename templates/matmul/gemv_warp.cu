// For gemv.cu: how a warp multiplies a unit, which is one k-block of a band of B's rows.
//
// A unit has four slots: each is 512 bytes of a pair of rows, and lane l reads vector l of both. A
// band is one pair, or with a quantised B two, which share their reads of A. Quad g gives the
// tensor cores rows g and g + 8, and in slot s its k of A come in as column g ^ 2s. So each lane is
// left with the sums of just one slot, over a quad's k, and those share their scales.
//
// With ORDERED, each mma has the k of one of mixed_wgmma.cu's wgmmas, in their order, and so the
// same bits. A quad's lanes then all read its four vectors, and each picks a byte of every word.
#include "device/decode.cu"
#include "device/mma.cu"
#include "matmul/quantized.cu"
#include "matmul/quantized_wgmma_params.h"

typedef Stored<A> Half;
typedef Quantized<B> Q;

constexpr int SLOTS_A_UNIT = 4, PAIRS = TILE_N / 2, STEPS = SLOTS_A_UNIT / PAIRS;
constexpr int ROW_BYTES = GEMV_UNIT_BYTES / TILE_N, QUAD_K = 8 * GEMV_QUAD_BYTES / CODE_BITS<B>;
constexpr int A_VECTORS = 16 / CODE_BITS<B>; // that meet one of B
static_assert(TILE_K == 8 * STEPS * QUAD_K, "a quad has a slot for each of its lanes");
static_assert(Q::BLOCK_K % QUAD_K == 0, "a quad's k share their scales");

constexpr bool INTEGER_CODES = Q::FORMAT == FORMAT_U4 || Q::FORMAT == FORMAT_I8;
constexpr int DECODED_SHIFT = INTEGER_CODES ? INTEGER_SHIFT<Half> : 0;
constexpr bool IS_REORDERED = !ORDERED && (INTEGER_CODES || CODE_BITS<B> == 4);
constexpr bool HAS_INNER = Q::SCALE || Q::ZERO || Q::OFFSET;
static_assert(!ORDERED || Q::FORMAT == FORMAT_U4, "a quad has one of wgmma's groups");

DEVICE u32 lane_id() { return threadIdx.x % WARP_THREADS; }
DEVICE u32 own_slot() { return lane_id() % 4 ^ lane_id() / 8; }
DEVICE u32 own_pair() { return own_slot() / STEPS; }

struct Unit {
    int band, k_block; // the former among its block's

    // Where the lane's own sums start. In a second pair, quad g reads for quad g ^ 4.
    DEVICE int own_k() const {
        return k_block * TILE_K +
               (8 * (own_slot() % STEPS) + (lane_id() / 4 ^ 4 * own_pair())) * QUAD_K;
    }
    DEVICE bool is_inside(const Parameters &p) const { return own_k() < int(p.k); }
};

// ---- Decoding ----

// Where vector v of A lies in shared memory. The swizzle spreads each read over all banks.
DEVICE u32 staged_vector(u32 v) { return v ^ (ORDERED ? v / 16 % 8 : v / 8 % A_VECTORS); }

// Eight values of A, in the order that `decode` gives B's.
DEVICE Fragment in_decoded_order(const Fragment &x) {
    if constexpr (!IS_REORDERED) return x;
    Fragment own;
#pragma unroll
    for (int i = 0; i < 4; i++) {
        const int first = CODE_BITS<B> == 4 ? i / 2 : i & 2;
        own.at[i] = prmt(x.at[first], x.at[first + A_VECTORS / 2], i % 2 ? 0x7632 : 0x5410);
    }
    return own;
}

// A lane's j-th eight codes, from the vector that has them, over 2^DECODED_SHIFT. `addend` takes a
// zero point off a u4.
template <class Code> DEVICE Fragment decode(const Fragment &codes, int j, u32 addend) {
    if constexpr (ORDERED) {
        Fragment own;
#pragma unroll
        for (int w = 0; w < 4; w++)
            own.at[w] = decode_u4_byte<Half>(codes.at[w], lane_id() % 4, addend);
        return own;
    } else if constexpr (Q::FORMAT == FORMAT_U4) {
        return decode_u4<Half>(codes.at[j], addend);
    } else if constexpr (Q::FORMAT == FORMAT_E2M1) {
        return decode_e2m1<Half>(codes.at[j]);
    } else if constexpr (Q::FORMAT == FORMAT_I8) {
        return decode_i8<Half>(codes.at[2 * j], codes.at[2 * j + 1]);
    } else if constexpr (is_quantized<B>) {
        return decode_words<Half, Code>(codes.at[2 * j], codes.at[2 * j + 1]);
    } else {
        return codes;
    }
}

// ---- Rows and scales ----

// The tensors that have B's rows, where 0 is one that is absent.
enum { CODES, SCALES, ZEROS, OFFSETS, PART_END };
constexpr int TENSOR_OF[] = {B, Q::SCALE, Q::ZERO, Q::OFFSET};
template <int PART> constexpr int TENSOR = TENSOR_OF[PART];
template <int PART> constexpr int PARTS_BEFORE = PARTS_BEFORE<PART - 1> + (TENSOR<PART - 1> != 0);
template <> constexpr int PARTS_BEFORE<CODES> = 0;

// Where a band's rows start in each of those. A block works that out once, in shared memory.
struct alignas(VECTOR_BYTES) Band {
    const char *starts[PARTS_BEFORE<PART_END>][TILE_N];

    template <int PART> DEVICE const char *start(int i) const {
        return starts[PARTS_BEFORE<PART>][i];
    }
};

// Calls `visit` with each part from FIRST on that is there.
template <int FIRST, class Visit> DEVICE void for_each_part(const Visit &visit) {
    for_each<FIRST, PART_END>([&](auto part) {
        if constexpr (TENSOR<part.value> != 0) visit(part);
    });
}

// The inner tensors' elements for a lane's two rows. They stay as they are stored, so that nothing
// waits for them until their unit's turn.
struct UnitScales {
    typedef Either<HAS_INNER, Stored<Q::SCALE ? Q::SCALE : Q::ZERO>, f32> Element;
    Element stored[PART_END][2];

    DEVICE f32 value(int part, int i) const { return scale_value(stored[part][i]); }
};

// ---- The product ----

// What meets a lane's j-th eight codes in one step along k.
DEVICE Fragment read_a(const Fragment *a, int step, int j) {
    a += step * WARP_THREADS * A_VECTORS;
    if constexpr (ORDERED)
        return ldmatrix_x4((const char *)(a + staged_vector((lane_id() % 8 ^ 2 * step) * 16 +
                                                            4 * j + lane_id() / 8)));
    return a[staged_vector((lane_id() ^ 8 * step) * A_VECTORS + j)];
}

// The vector that has those codes.
DEVICE Fragment read_b(const Fragment *b, int row, int step, int j) {
    const u32 lane = lane_id() ^ row / 2 * 16;
    return b[(row * STEPS + step) * WARP_THREADS + (ORDERED ? lane / 4 * 4 + j : lane)];
}

// With ONES, those stand in for B. Past the end of k a quad multiplies whatever is there.
template <bool ONES>
DEVICE void multiply(const Fragment *a, const Fragment *b, const u32 (&addends)[2], f32 (&own)[2]) {
    f32 sums[SLOTS_A_UNIT][4] = {};
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
        Fragment x[A_VECTORS];
#pragma unroll
        for (int j = 0; j < A_VECTORS; j++) x[j] = read_a(a, step, j);
#pragma unroll
        for (int pair = 0; pair < PAIRS; pair++) {
            const int slot = pair * STEPS + step;
            u32 shared_addends[2];
#pragma unroll
            for (int i = 0; i < 2; i++) {
                shared_addends[i] =
                    Q::ZERO && Q::FORMAT == FORMAT_U4 && !ONES
                        ? __shfl_sync(~0u, addends[i], lane_id() ^ own_slot() ^ slot)
                        : addends[i];
            }
            // Each vector is read whole: lanes that read it a word at a time meet in the banks.
            Fragment codes[2];
#pragma unroll
            for (int j = 0; j < A_VECTORS; j++) {
#pragma unroll
                for (int i = 0; i < 2 && (ORDERED || j == 0); i++)
                    codes[i] = read_b(b, 2 * pair + i, step, j);
                const Fragment upper = decode<Stored<B>>(codes[0], j, shared_addends[0]),
                               lower = decode<Stored<B>>(codes[1], j, shared_addends[1]);
#pragma unroll
                for (int w = 0; w < 4; w += 2)
                    mma_sync<Half>(sums[slot],
                                   ONES ? splat<4>(POWER_PAIR<Half, -DECODED_SHIFT>)
                                        : Fragment{{upper.at[w], lower.at[w], upper.at[w + 1],
                                                    lower.at[w + 1]}},
                                   x[j].at[w], x[j].at[w + 1]);
            }
        }
    }
#pragma unroll
    for (int slot = 0; slot < SLOTS_A_UNIT; slot++)
#pragma unroll
        for (int i = 0; i < 2; i++)
            if (slot == 0 || slot == own_slot())
                own[i] = lane_id() & 4 ? sums[slot][2 * i + 1] : sums[slot][2 * i];
}
