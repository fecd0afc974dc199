// Online softmax on the tensor cores' registers, for one strip of rows.
#include "attention/mask.cu"
#include "attention/result.cu"
#include "attention/score.cu"
#include "device/mma.cu"

// Without SCORED, scores stay unscaled, and the scale, which is positive, joins the exponent's fma.
template <int KEYS> struct OnlineSoftmax {
    static constexpr int SCORES = KEYS / 2;

    Row rows[2];
    int ends[2];
    f32 max[2], sum[2];         // the sum is of this thread's columns
    f32 correction[2] = {1, 1}; // for what was accumulated before the last step
    BlockMask<KEYS> mask;

    DEVICE void start(const Parameters &p, const Work &work, int first_row) {
#pragma unroll
        for (int r = 0; r < 2; r++) {
            rows[r] = row_at(p, work, first_row + own_row(r));
            ends[r] = end_of(p, work, rows[r]);
            max[r] = -infinity<f32>();
            sum[r] = 0;
        }
    }

    // Comes before each step.
    DEVICE void read_mask(const Parameters &p, const Work &work, int key) {
        mask.read(p, work, rows, key);
    }

    DEVICE void rescore(const Parameters &p, const Work &work, const StagedLine &line, int key,
                        f32 (&s)[SCORES], int r) {
        if constexpr (SCORED) {
            Scorer scorer(p, work, rows[r]);
#pragma unroll
            for (int i = 0; i < SCORES / 2; i++) {
                const int at = element_of(r, i);
                for_each_staged([&](auto input) {
                    constexpr int I = decltype(input)::value;
                    if constexpr (I != MASK)
                        get<I>(scorer.values).at[0] = line.at<I>(column_of(at));
                });
                s[at] = scorer(s[at], key + own_column() + column_of(at));
            }
        }
    }

    // Only a block that an edge of the visible keys crosses pays for this.
    DEVICE void cut_edges(int window, int length, int key, f32 (&s)[SCORES]) const {
        const int own = key + own_column();
        const auto end = [&](int r) { return ALIGNS ? lesser(ends[r], length) : ends[r]; };
        if (key + KEYS > end(0)) {
#pragma unroll
            for (int r = 0; r < 2; r++)
                hide(s, r, [&](int column) { return column >= end(r) - own; });
        }
        if (key < 0 || key + window < ends[1]) {
#pragma unroll
            for (int r = 0; r < 2; r++) {
                const int first = greater(ends[r] - own - window, -own);
                hide(s, r, [&](int column) { return column < first; });
            }
        }
    }

    // Turns the products with KEYS keys from `key` on into scores, once staged inputs are there.
    DEVICE void score(const Parameters &p, const Work &work, int first_row, int key,
                      f32 (&s)[SCORES]) {
        const StagedLine lines[2] = {{p, work, rows[0], first_row + own_row(0), key},
                                     {p, work, rows[1], first_row + own_row(1), key}};
#pragma unroll
        for (int r = 0; r < 2; r++) rescore(p, work, lines[r], key, s, r);
        mask.apply(lines, s);
        cut_edges(int(p.window), work.length, key, s);
    }

    // Turns scores into weights. It calls `early` as soon as `correction` is known. With ROWS of 1
    // it leaves out the strip's last eight rows.
    template <int ROWS = 2, class Early>
    DEVICE void step(const Parameters &p, f32 (&s)[SCORES], const Early &early) {
        const f32 gain = SCORED ? LOG2_E : p.arguments[SCALE_AT].number * LOG2_E;
        f32 before[ROWS], from[ROWS], shift[ROWS];
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            before[r] = max[r];
#pragma unroll
            for (int i = 0; i < SCORES / 2; i++) max[r] = fmax(max[r], s[element_of(r, i)]);
            max[r] = fmax(max[r], __shfl_xor_sync(~0u, max[r], 1));
            from[r] = max[r] = fmax(max[r], __shfl_xor_sync(~0u, max[r], 2));
            shift[r] = -max[r] * gain;
        }
        // A large shift is rounded too coarsely to cancel in an fma, and an infinite one gives NaN.
        if (fmax(fabs(shift[0]), fabs(shift[ROWS - 1])) > 1024) {
#pragma unroll
            for (int r = 0; r < ROWS; r++) {
                if (INVARIANT && !(fabs(shift[r]) > 1024)) continue;
                from[r] = origin(max[r]), shift[r] = 0;
#pragma unroll
                for (int i = 0; i < SCORES / 2; i++) s[element_of(r, i)] -= from[r];
            }
        }
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            sum[r] *= correction[r] = ex2_approx((before[r] - from[r]) * gain);
        early();
#pragma unroll
        for (int i = 0; i < SCORES; i++)
            if (const int r = i / 2 % 2; r < ROWS)
                sum[r] += s[i] = ex2_approx(fma(s[i], gain, shift[r]));
    }

    template <int ROWS = 2> DEVICE void step(const Parameters &p, f32 (&s)[SCORES]) {
        step<ROWS>(p, s, [] {});
    }

    DEVICE bool has_risen() const { return correction[0] != 1 || correction[1] != 1; }

    template <int N> DEVICE void correct(f32 (&accum)[N]) const {
#pragma unroll
        for (int i = 0; i < N; i++) accum[i] *= correction[i / 2 % 2];
    }

    DEVICE Online<f32> total(const Parameters &p, int r) const {
        return {SCORED ? max[r] : max[r] * p.arguments[SCALE_AT].number,
                merge_lanes(Total<REDUCE_SUM, f32>{sum[r]}, 1, 4).value};
    }

    DEVICE void finish(const Parameters &p, const Place &place, int first_row,
                       f32 (&factors)[2]) const {
#pragma unroll
        for (int r = 0; r < 2; r++)
            factors[r] = settle(p, place, row_at(p, place, first_row + own_row(r)), total(p, r),
                                own_column() == 0);
    }
};

// One product's accumulators lie as the next one wants its left operand.
template <class T, int N> DEVICE void to_operand(Fragment (&weights)[N], const f32 (&s)[8 * N]) {
#pragma unroll
    for (int i = 0; i < 4 * N; i++) weights[i / 4].at[i % 4] = pack<T>(s[2 * i], s[2 * i + 1]);
}

// Straight from the registers. `column(i)` is that of accumulator i.
template <bool PARTIAL, int N, class Column>
DEVICE void deliver(const Parameters &p, const Place &place, int first_row, const f32 (&factors)[2],
                    const f32 (&accum)[N], const Column &column) {
#pragma unroll
    for (int r = 0; r < 2; r++) {
        RowWriter<PARTIAL> writer(p, place, row_at(p, place, first_row + own_row(r)), factors[r]);
        writer.skip(column(0));
#pragma unroll
        for (int i = 2 * r; i < N; i += 4)
            writer.put(column(i) - column(0), Vector<f32, 2>{{accum[i], accum[i + 1]}});
    }
}
