// Entries, and the rows that they come from and go to.
#include "device/operands.cu"
#include "device/order.cu"
#include "device/space.cu"
#include "device/totals.cu"
#include "sorting/params.h"

#pragma slot parameters

constexpr int THREADS = SORT_THREADS;
typedef Stored<KEYS> Value;
typedef KeyOf<Value> Key;

// The least comes first, so a descending order has its keys inverted.
constexpr Key INVERTED = DESCENDING ? LAST_KEY<Value> : 0;

struct alignas(2 * sizeof(Key)) Entry {
    Key column, key;

    static DEVICE Entry of(Value value, u32 column) {
        return {column, ordered_key(value) ^ INVERTED};
    }
    static DEVICE Entry last() { return {~Key(0), ~Key(0)}; } // after those of all values
    DEVICE bool is_last() const { return column == ~Key(0); }
};
static_assert(sizeof(Entry) == entry_bytes(sizeof(Key)), "the host gives other memory");

template <class E> DEVICE bool precedes(const E &a, const E &b) {
    if constexpr (sizeof(E) == 8)
        return bit_cast<u64>(a) < bit_cast<u64>(b);
    else
        return a.key < b.key || (a.key == b.key && a.column < b.column);
}

// The earlier.
DEVICE Entry merge(Entry a, Entry b) { return precedes(a, b) ? a : b; }

// A whole warp finds its earliest in two instructions.
DEVICE Entry merge_lanes(Entry own, int low, int high) {
#if __CUDA_ARCH__ >= 800 || defined(KILN_EMULATOR)
    if (sizeof(Key) == 4 && low == 1 && high == WARP_THREADS) {
        const u32 key = __reduce_min_sync(~0u, u32(own.key));
        return {__reduce_min_sync(~0u, own.key == key ? u32(own.column) : ~0u), key};
    }
#endif
    return merge_lanes<Entry>(own, low, high);
}

struct Row {
    const Parameters &p;
    i64 starts[SORTING_TENSORS] = {};

    DEVICE Row(const Parameters &p, i64 row) : p(p) {
        if (!SCATTERS) add_offsets(p.axes, p.rank, row, starts);
    }

    template <int I> DEVICE Stored<I> *at(i64 column) const {
        i64 offsets[SORTING_TENSORS] = {};
        if (SCATTERS && p.rank > 1) add_offsets(p.axes, p.rank, column, offsets);
        return data<I>(p.arguments) + starts[I] + offsets[I] + column * p.strides[I];
    }

    // Reads UNROLL vectors from `first` on, so many `apart`. Entries past the row's end come last.
    template <int N = WIDTH>
    DEVICE void take(u32 first, int apart, Entry (&entries)[UNROLL * WIDTH]) const {
        const auto column = [&](int u) { return (first + u * apart) * WIDTH; };
        const u32 length = u32(p.length);
        Vector<Value, N> vectors[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            vectors[u] = load<N>(at<KEYS>(column(u) < length ? column(u) : 0));
#pragma unroll
        for (int i = 0; i < UNROLL * WIDTH; i++)
            entries[i] = column(i / WIDTH) < length ? Entry::of(vectors[i / WIDTH].at[i % WIDTH],
                                                                column(i / WIDTH) + i % WIDTH)
                                                    : Entry::last();
    }

    // A zero or a NaN is read again, for the bits that its key lacks.
    template <int I = VALUES> DEVICE void put(i64 place, const Entry &entry) const {
        if constexpr (!SCATTERS) {
            const Key key = entry.key ^ INVERTED;
            Value value = value_of_key<Value>(key);
            if (is_floating<Value> && (key == SIGN_BIT<Value> || key == LAST_KEY<Value>))
                value = load_one(at<KEYS>(entry.column));
            store_one(at<I>(place), value);
            store_one(at<I - VALUES + INDICES>(place), i64(entry.column));
        }
    }
};
