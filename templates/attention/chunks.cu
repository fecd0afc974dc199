// How wgmma.cu keeps batch invariance, and still splits the keys. They lie in chunks of a fixed
// size from key 0 on. The softmax starts anew with each, and the results are folded from the
// highest chunk down. A block that has all of a tile's keys folds them itself, through scratch
// memory that each thread has to itself. Otherwise it stores a partial for each chunk, and merge.cu
// folds those.
//
// Folding a chunk that a row cannot see changes no bit of it.
#include "attention/softmax.cu"

constexpr int CHUNK = chunk_keys(TILE_KV);

struct Chunk {
    typedef f32 Sums[HEAD_V / 2];

    Online<f32> totals[2];

    // The sums are then still on their way.
    DEVICE void close(const Parameters &p, const OnlineSoftmax<TILE_KV> &softmax) {
#pragma unroll
        for (int r = 0; r < 2; r++) totals[r] = softmax.total(p, r);
    }

    // The thread's vector i, of which the first is its totals.
    static DEVICE f32 *folded(const Parameters &p, int i) {
        char *const block = (char *)p.folded + i64(blockIdx.x) * folded_bytes(TILE_Q, HEAD_V);
        return (f32 *)block + 4 * (i * (TILE_Q / WGMMA_M * WARPGROUP_THREADS) + threadIdx.x);
    }

    // In these, `key` is the first of the chunk's lowest block.

    DEVICE void add_above(const Parameters &p, const Work &work, int key, Sums &accum) {
        if (key / CHUNK == work.key / CHUNK) return;
        const auto above = bit_cast<Vector<Online<f32>, 2>>(load<4>(folded(p, 0)));
        const Fold folds[] = {{above.at[0], totals[0]}, {above.at[1], totals[1]}};
        totals[0] = folds[0].total, totals[1] = folds[1].total;
#pragma unroll
        for (int i = 0; i < HEAD_V / 2; i += 4) {
            const Vector<f32, 4> sums = load<4>(folded(p, 1 + i / 4));
#pragma unroll
            for (int j = 0; j < 4; j++) accum[i + j] = folds[j / 2].add(sums.at[j], accum[i + j]);
        }
    }

    DEVICE void keep(const Parameters &p, const Sums &accum) const {
        store(folded(p, 0),
              Vector<f32, 4>{{totals[0].max, totals[0].sum, totals[1].max, totals[1].sum}});
#pragma unroll
        for (int i = 0; i < HEAD_V / 2; i += 4)
            store(folded(p, 1 + i / 4),
                  Vector<f32, 4>{{accum[i], accum[i + 1], accum[i + 2], accum[i + 3]}});
    }

    DEVICE void settle_rows(const Parameters &p, const Place &place, int first_row,
                            f32 (&factors)[2]) const {
#pragma unroll
        for (int r = 0; r < 2; r++)
            factors[r] = settle(p, place, row_at(p, place, first_row + own_row(r)), totals[r],
                                own_column() == 0);
    }

    // A row's partials are a ring, which is as long as the chunks that a window may leave.
    DEVICE void store_partial(const Parameters &p, Place place, int first_row, int key,
                              const Sums &accum) const {
        if (key < 0) return;
        place.split = u32(key / CHUNK) % u32(place.sequence.partials(p));
        f32 factors[2];
        settle_rows(p, place, first_row, factors);
        deliver<true>(p, place, first_row, factors, accum, accumulator_column);
    }
};
