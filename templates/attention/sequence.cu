// The sequence descriptor: where one sequence of the batch lies, and how long it is. Kernels learn
// these from here alone. A dense sequence has its own index along the tensors' batch axis. A ragged
// or paged one is described by its WorkItem, whose values batch.cu has checked.
#include "attention/params.h"
#include "device/fault.cu"
#include "device/operands.cu"
#include "device/space.cu"

#pragma slot parameters

typedef Either<WIDE, i64, i32> Index;

constexpr bool SCHEDULED = Q_STARTS || PAGE_TABLE;
constexpr int OUT_AT = INPUTS + OUT, LSE_AT = INPUTS + LSE;
constexpr int SCALE_AT = TENSORS + SCALE, MASKED_BELOW_AT = TENSORS + MASKED_BELOW;

// An element of one of the small inputs, which have at most two axes.
template <class T, int I> DEVICE T load_entry(const Parameters &p, i64 batch, i64 head = 0) {
    return load_one((const T *)p.arguments[I].data + batch * p.strides[I].batch +
                    head * p.strides[I].head);
}

// These two read global memory, so they come after pdl_wait.

DEVICE int item_count(const Parameters &p) { return load_one((const i32 *)p.item_count); }

DEVICE WorkItem load_item(const void *items, Index index) {
    const i32 *const words = (const i32 *)((const WorkItem *)items + index);
    return bit_cast<WorkItem>(Vector<Vector<i32, 4>, 2>{{load<4>(words), load<4>(words + 4)}});
}

struct Sequence {
    Index index;
    WorkItem item;

    static DEVICE Sequence of(const WorkItem &item) { return {item.sequence, item}; }

    DEVICE Index queries(const Parameters &p) const {
        return Q_STARTS ? item.queries : Index(p.queries);
    }
    DEVICE Index splits(const Parameters &p) const {
        return SCHEDULED ? item.splits : Index(p.splits.value);
    }

    // This reads global memory too.
    DEVICE Index keys(const Parameters &p) const {
        if (SCHEDULED) return item.length;
        if (!p.arguments[LENGTHS].data) return Index(p.keys);
        return within(Index(load_entry<i32, LENGTHS>(p, index)), Index(0), Index(p.keys));
    }

    // Before pdl_wait, for a dense sequence.
    DEVICE Index guess_keys(const Parameters &p) const {
        const i32 *const lengths = (const i32 *)p.arguments[LENGTHS].data;
        if (!lengths) return Index(p.keys);
        const i32 guess = load_guess(lengths + index * p.strides[LENGTHS].batch);
        return within(Index(guess), Index(0), Index(p.keys));
    }

    // In tensor I, of one head's query or key.
    template <int I> DEVICE i64 offset(const Parameters &p, Index head, Index row) const {
        if constexpr (Q_STARTS)
            return head * p.strides[I].head +
                   (row + (I == K || I == V ? item.kv_start : item.q_start)) * p.strides[I].row;
        else
            return index * p.strides[I].batch + head * p.strides[I].head + row * p.strides[I].row;
    }

    // The same in the tensor map of Q or of `out`.
    DEVICE TmaCoord tma_coord(int column, int head, int row) const {
        if (Q_STARTS) return {column, head, item.q_start + row, 0};
        return {column, head, row, int(index)};
    }

    // Of each row, where there are several splits: one for each, or with INVARIANT for each chunk.
    DEVICE int partials(const Parameters &p) const {
        if (!INVARIANT) return int(splits(p));
        const int keys = int(lesser(SCHEDULED ? item.length : p.keys, p.window + queries(p)));
        return most_chunks(keys, int(p.least_keys));
    }

    DEVICE i64 first_partial(const Parameters &p, Index head, Index query) const {
        if (SCHEDULED)
            return item.first_partial + (u32(query) * u32(p.heads) + u32(head)) * partials(p);
        return ((index * p.heads + head) * p.queries + query) * partials(p);
    }
};
