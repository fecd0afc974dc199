// For gemv.cu: how the lanes' sums of each unit meet, through shared memory.
#include "matmul/gemv_warp.cu"

// What a unit's scales mean for a lane's two rows: an element is decoded * scale + offset.
struct Factors {
    f32 scales[2], offsets[2];
    u32 addends[2];

    DEVICE Factors(const UnitScales &of) {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            const f32 zero = Q::ZERO ? of.value(ZEROS, i) : Q::ZERO_POINT;
            const f32 whole = Q::FORMAT == FORMAT_U4 ? whole_zero(FORMAT_U4, zero) : 0;
            scales[i] = Q::SCALE ? of.value(SCALES, i) : 1;
            offsets[i] = fma(whole - zero, scales[i], Q::OFFSET ? of.value(OFFSETS, i) : 0);
            addends[i] = zero_addend<Half>(whole);
        }
    }
};

// A lane's sums over its quad's k, all too small by 2^DECODED_SHIFT.
struct Terms {
    struct alignas(VECTOR_BYTES) {
        f32 sums[2], factors[2];
    } of[1 + HAS_OFFSETS]; // the codes and their scales; and ones and the offsets

    // Whole zero points of u4 leave no offsets, and then their product is skipped.
    DEVICE Terms(const Fragment *a, const Fragment *b, const Factors &given) : of{} {
        multiply<false>(a, b, given.addends, of[0].sums);
#pragma unroll
        for (int i = 0; i < 2; i++) of[0].factors[i] = given.scales[i];
        if constexpr (HAS_OFFSETS) {
            if (!__ballot_sync(~0u, given.offsets[0] != 0 || given.offsets[1] != 0)) return;
            multiply<true>(a, b, given.addends, of[HAS_OFFSETS].sums);
#pragma unroll
            for (int i = 0; i < 2; i++) of[HAS_OFFSETS].factors[i] = given.offsets[i];
        }
    }

    DEVICE void add_to(f32 (&sums)[2]) const {
#pragma unroll
        for (int i = 0; i < 2; i++) {
            sums[i] = fma(of[0].sums[i], of[0].factors[i], sums[i]);
            if (HAS_OFFSETS && of[HAS_OFFSETS].factors[i] != 0)
                sums[i] = fma(of[HAS_OFFSETS].sums[i], of[HAS_OFFSETS].factors[i], sums[i]);
        }
    }
};

// A warp adds up each row of a unit. With ORDERED it keeps its lanes' terms apart instead, and the
// thread that owns a pair adds them in the order of k, as mixed_mainloop.cu promotes them.
struct Partials {
    char *shared;
    int pairs; // of the block

    DEVICE void put(const Parameters &p, const Unit &unit, const Terms &terms) const {
        if constexpr (ORDERED) {
            ((Terms *)shared)[unit.own_k() / QUAD_K * pairs + unit.band * PAIRS + own_pair()] =
                terms;
        } else {
            f32 sums[2] = {};
            if (unit.is_inside(p)) terms.add_to(sums);
            const bool second = lane_id() % 2;
            f32 sum =
                (second ? sums[1] : sums[0]) + __shfl_xor_sync(~0u, second ? sums[0] : sums[1], 1);
            // In a band of two pairs, lanes that differ in just one of the bits 2 and 16 have
            // different ones. Lane i ends with row i.
            constexpr int PARTNERS[] = {4, 8, 2 + 16, 2};
#pragma unroll
            for (int i = 0; i < 5 - PAIRS; i++) sum += __shfl_xor_sync(~0u, sum, PARTNERS[i]);
            if (lane_id() < TILE_N)
                ((f32 *)shared)[2 * unit.k_block * pairs + unit.band * TILE_N + lane_id()] = sum;
        }
    }

    DEVICE void add_up(const Parameters &p, int pair, f32 (&sums)[2]) const {
        const int count = ORDERED ? int(p.k) / QUAD_K : int(p.k_blocks.value);
#pragma unroll 4
        for (int i = 0; i < count; i++) {
            if constexpr (ORDERED) {
                Terms(((const Terms *)shared)[i * pairs + pair]).add_to(sums);
            } else {
                const Vector<f32, 2> own = ((const Vector<f32, 2> *)shared)[i * pairs + pair];
                sums[0] += own.at[0], sums[1] += own.at[1];
            }
        }
#pragma unroll
        for (f32 &sum : sums) sum *= 1 << DECODED_SHIFT;
    }
};
