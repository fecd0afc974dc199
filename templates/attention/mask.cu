// The operand `mask`, for one strip and one block of KEYS keys. `read` comes early enough to hide
// its loads, and `apply` once the scores are there.
#include "attention/staging.cu"

// A bit for each byte that is not zero.
DEVICE u32 nonzero_bytes(u32 word) {
    return (((word & 0x7f7f7f7f) + 0x7f7f7f7f | word) & 0x80808080) * 0x00204081 >> 28;
}

// A bit for each of 16 keys that the mask hides.
DEVICE u32 mask_bits(const Parameters &p, const u8 *row, int key) {
    u32 bits = 0;
    if (p.mask_bytes == 1 && p.strides[MASK].column == 1 && key >= 0 && u64(row + key) % 16 == 0 &&
        (!ALIGNS || key + 16 <= p.keys)) {
        const Vector<u32, 4> words = load<4>((const u32 *)(row + key));
#pragma unroll
        for (int i = 0; i < 4; i++) bits |= nonzero_bytes(words.at[i]) << 4 * i;
    } else if (key > -16) {
#pragma unroll 4
        for (int i = 0; i < 16; i++) bits |= u32(mask_hides(p, row, nearest_key(p, key + i))) << i;
    }
    return bits;
}

template <int KEYS, int KIND = MASKED> struct BlockMask {
    DEVICE void read(const Parameters &, const Work &, const Row (&)[2], int) {}
    DEVICE void apply(const StagedLine (&)[2], f32 (&)[KEYS / 2]) const {}
};

// A row's four threads read 32 keys each.
template <int KEYS> struct BlockMask<KEYS, MASK_BY_ROW> {
    static constexpr int WORDS = (KEYS + 127) / 128;
    u32 hidden[2][WORDS];

    DEVICE void read(const Parameters &p, const Work &work, const Row (&rows)[2], int key) {
#pragma unroll
        for (int i = 0; i < 2 * WORDS; i++) {
            const int first = i / 2 * 128 + threadIdx.x % 4 * 32;
            const u8 *const mask = mask_of(p, work, rows[i % 2]);
            hidden[i % 2][i / 2] =
                (first < KEYS ? mask_bits(p, mask, key + first) : 0) |
                (first + 16 < KEYS ? mask_bits(p, mask, key + first + 16) << 16 : 0);
        }
    }

    DEVICE void apply(const StagedLine (&)[2], f32 (&s)[KEYS / 2]) const {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            u32 words[(KEYS + 31) / 32];
#pragma unroll
            for (int w = 0; w < (KEYS + 31) / 32; w++)
                words[w] = __shfl_sync(~0u, hidden[r][w / 4], w % 4, 4) >> own_column();
            hide(s, r, [&](int column) { return words[column / 32] >> column % 32 & 1; });
        }
    }
};

// A lane reads every 32nd key, at any alignment. Most blocks of a padding mask hide nothing, and
// then cost only those loads and one vote.
template <int KEYS> struct BlockMask<KEYS, MASK_BY_KEY> {
    static constexpr int WORDS = (KEYS + 31) / 32;
    u32 hidden; // a bit for each of this lane's keys

    DEVICE void read(const Parameters &p, const Work &work, const Row (&)[2], int key) {
        const u8 *const mask = mask_of(p, work, Row{work.head, 0});
        hidden = 0;
#pragma unroll
        for (int w = 0; w < WORDS; w++) {
            const int own = lesser(32 * w + int(threadIdx.x % WARP_THREADS), KEYS - 1);
            hidden |= u32(load_one(mask + nearest_key(p, key + own)) != 0) << w;
        }
    }

    DEVICE void apply(const StagedLine (&)[2], f32 (&s)[KEYS / 2]) const {
        if (__ballot_sync(~0u, hidden != 0) == 0) return;
#pragma unroll
        for (int w = 0; w < WORDS; w++) {
            const u32 word = __ballot_sync(~0u, hidden >> w & 1) >> own_column();
#pragma unroll
            for (int r = 0; r < 2; r++)
                hide(s, r, [&](int column) { return column / 32 == w && word >> column % 32 & 1; });
        }
    }
};

// A block that hides nothing from the warp's rows costs a few loads and one vote.
template <int KEYS> struct BlockMask<KEYS, MASK_STAGED> {
    DEVICE void read(const Parameters &, const Work &, const Row (&)[2], int) {}

    DEVICE void apply(const StagedLine (&lines)[2], f32 (&s)[KEYS / 2]) const {
        u32 any = 0;
#pragma unroll
        for (int r = 0; r < 2; r++)
#pragma unroll
            for (int at = 0; at <= KEYS; at += 4 * VECTOR_BYTES) {
                const int own = lesser(at + int(threadIdx.x % 4) * VECTOR_BYTES, KEYS);
                const Fragment chunk = *(const Fragment *)(lines[r].part<MASK>() + own);
                any |= chunk.at[0] | chunk.at[1] | chunk.at[2] | chunk.at[3];
            }
        if (__ballot_sync(~0u, any != 0) == 0) return;
#pragma unroll
        for (int r = 0; r < 2; r++)
            hide(s, r, [&](int column) { return lines[r].at<MASK>(column) != 0; });
    }
};
