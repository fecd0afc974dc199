// The rotary embedding of WIDTH neighbouring pairs of one head, and their write to the output and
// the cache. Pair i has the head's elements i and i + pairs. The values' heads do not turn.
#include "device/fault.cu"
#include "matmul/scheduler.cu"

template <int WIDTH, class P> struct RotaryPairs {
    static constexpr int CACHE = ROTARY ? OUT + 1 : OUT;
    typedef Vector<real, WIDTH> Lanes;

    Vector<f32, WIDTH> cosines, sines;
    Index head, column; // the latter is the first pair's first, in the output
    i64 slot;

    template <int I> static DEVICE i64 start(const P &p, Index batch, Index row) {
        return batch_offset<I>(p, batch) + row_offset<I>(p, row);
    }
    template <int I> static DEVICE Stored<I> *at(const P &p, i64 start, Index column) {
        return data<I>(p.arguments) + start + column_offset<I, (WIDTH > 1)>(p, column);
    }

    DEVICE void take(const P &p, Index batch, Index row, Index own_head, Index pair) {
        head = own_head;
        column = 2 * head * Index(p.pairs.value) + pair;
        cosines = load<WIDTH>((f32 *)at<ROTARY + COS>(p, start<ROTARY + COS>(p, batch, row), pair));
        sines = load<WIDTH>((f32 *)at<ROTARY + SIN>(p, start<ROTARY + SIN>(p, batch, row), pair));
        slot = load_id<ROTARY + SLOTS>(p, start<ROTARY + SLOTS>(p, batch, row), p.wide_slots);
    }

    // `out` is where the row starts in the output.
    DEVICE void finish(const P &p, i64 out, Lanes x, Lanes y) const {
        if (head < p.first_value) {
#pragma unroll
            for (int lane = 0; lane < WIDTH; lane++) {
                const real u = x.at[lane], v = y.at[lane];
                x.at[lane] = u * cosines.at[lane] - v * sines.at[lane];
                y.at[lane] = v * cosines.at[lane] + u * sines.at[lane];
            }
        }
        const Index pairs = Index(p.pairs.value);
        const auto first = convert_all<Stored<OUT>>(x), second = convert_all<Stored<OUT>>(y);
        store(at<OUT>(p, out, column), first);
        store(at<OUT>(p, out, column + pairs), second);
        const bool inside = u64(slot) < u64(p.slots);
        if (!inside && slot != NO_SLOT && column == 0) report_fault(p, FAULT_ID, slot, p.slots);
        if (!inside || head < p.first_key) return;
        const i64 row = row_offset<CACHE>(p, Index(slot));
        const Index kept = column - 2 * Index(p.first_key) * pairs;
        store(at<CACHE>(p, row, kept), first);
        store(at<CACHE>(p, row, kept + pairs), second);
    }
};
