// A warp's two products in 16 bits, for STRIPS strips of 16 rows and KEYS keys. Q, K and V are
// slabs in shared memory. K and V may be in fp8 there, and are then widened in registers.
#include "attention/softmax.cu"
#include "device/decode.cu"

template <class T, int STRIPS, int KEYS> struct HalfProducts {
    static constexpr bool FP8_K = sizeof(Stored<K>) == 1, FP8_V = sizeof(Stored<V>) == 1;

    Fragment weights[STRIPS][KEYS / 16];

    // The column of `out` that a thread's accumulator i belongs to. With V in fp8, a thread has
    // four neighbouring columns of every 16.
    static DEVICE int value_column(int i) {
        return FP8_V ? i / 8 * 16 + 2 * own_column() + i / 4 % 2 * 2 + i % 2
                     : accumulator_column(i);
    }

    static DEVICE void multiply_pair(f32 *accum, const Fragment &a, const Fragment &b) {
        mma_sync<T>(accum, a, b.at[0], b.at[1]);
        mma_sync<T>(accum + 4, a, b.at[2], b.at[3]);
    }

    // ldmatrix gives a thread four neighbouring codes of K, so it takes the same four columns of Q.
    template <class Queries>
    static DEVICE Fragment query_fragment(const Queries &queries, int row, int step) {
        if constexpr (!FP8_K) return load_fragment<false, true>(queries[step / 4], row, step % 4);
        const int lane = threadIdx.x % WARP_THREADS;
        const char *const own = queries[step / 4] + row * LINE_BYTES +
                                swizzled(lane / 4, step % 4 * 2 + lane / 2 % 2) + lane % 2 * 8;
        const auto upper = *(const Vector<u32, 2> *)own,
                   lower = *(const Vector<u32, 2> *)(own + 8 * LINE_BYTES);
        return {{upper.at[0], lower.at[0], upper.at[1], lower.at[1]}};
    }

    template <class Queries, class Keys>
    static DEVICE void find_scores(const Queries &queries, const Keys &keys, int row, int key,
                                   f32 (&s)[STRIPS][KEYS / 2]) {
        [[maybe_unused]] Fragment codes[KEYS / 16]; // for two steps
#pragma unroll
        for (int step = 0; step < HEAD / 16; step++) {
            Fragment q[STRIPS];
#pragma unroll
            for (int i = 0; i < STRIPS; i++) q[i] = query_fragment(queries, row + 16 * i, step);
#pragma unroll
            for (int j = 0; j < KEYS / 16; j++) {
                Fragment k;
                if constexpr (FP8_K) {
                    if (step % 2 == 0)
                        codes[j] =
                            load_fragment<true, true>(keys[step / 8], key + 16 * j, step / 2 % 4);
                    k = decode_words<T, Stored<K>>(codes[j].at[step % 2],
                                                   codes[j].at[2 + step % 2]);
                } else {
                    k = load_fragment<true, true>(keys[step / 4], key + 16 * j, step % 4);
                }
#pragma unroll
                for (int i = 0; i < STRIPS; i++) multiply_pair(s[i] + 8 * j, q[i], k);
            }
        }
    }

    DEVICE void take_weights(int strip, const f32 (&s)[KEYS / 2]) {
        to_operand<Weight>(weights[strip], s);
    }

    // 16 columns of V in fp8. ldmatrix moves pairs of codes, so a word has two columns of two keys.
    // The even columns make one product, and the odd ones another.
    DEVICE void add_codes(int step, u32 early_keys, u32 late_keys, int j,
                          f32 (&accum)[STRIPS][HEAD_V / 2]) const {
        const Fragment v = decode_words<Weight, Stored<V>>(prmt(early_keys, 0, 0x3120),
                                                           prmt(late_keys, 0, 0x3120));
#pragma unroll
        for (int turn = 0; turn < 2 * STRIPS; turn++) {
            const int i = turn / 2, odd = turn % 2;
            f32 *const own = accum[i] + 8 * j + odd, sums[] = {own[0], own[4], own[2], own[6]};
            mma_sync<Weight>(sums, weights[i][step], v.at[odd], v.at[2 + odd]);
            own[0] = sums[0], own[4] = sums[1], own[2] = sums[2], own[6] = sums[3];
        }
    }

    template <class Values>
    DEVICE void add_values(const Parameters &, const Values &values, int key,
                           f32 (&accum)[STRIPS][HEAD_V / 2]) const {
#pragma unroll
        for (int step = 0; step < KEYS / 16; step++)
#pragma unroll
            for (int j = 0; j < (FP8_V ? (HEAD_V + 31) / 32 : HEAD_V / 16); j++) {
                const Fragment v =
                    load_fragment<true, false>(values[j / 4], j % 4 * 16, key / 16 + step);
                if constexpr (FP8_V) {
                    add_codes(step, v.at[0], v.at[1], 2 * j, accum);
                    if (2 * j + 1 < HEAD_V / 16)
                        add_codes(step, v.at[2], v.at[3], 2 * j + 1, accum);
                } else {
#pragma unroll
                    for (int i = 0; i < STRIPS; i++)
                        multiply_pair(accum[i] + 8 * j, weights[i][step], v);
                }
            }
    }
};
