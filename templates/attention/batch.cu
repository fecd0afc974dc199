// Reads and checks the starts and the lengths of a ragged or paged call, for the kernels that plan.
#include "attention/sequence.cu"
#include "device/lanes.cu"
#include "device/mma.cu"

// In a ragged call, two more take the tokens before the first start and after the last.
DEVICE int sequence_count(const Parameters &p) { return int(p.batch) + (Q_STARTS ? 2 : 0); }

// Hints for before pdl_wait: planning waits for these loads one after another.
template <int I> DEVICE void prefetch_entry(const Parameters &p, int s, int column = 0) {
    if (I && p.arguments[I].data && s < p.batch)
        prefetch_l2((const i32 *)p.arguments[I].data + s * p.strides[I].batch +
                    column * p.strides[I].head);
}
DEVICE void prefetch_sequence(const Parameters &p, int s) {
    prefetch_entry<Q_STARTS>(p, s);
    prefetch_entry<KV_STARTS>(p, s);
    prefetch_entry<LENGTHS>(p, s);
}

// A warp's line of the page table. The first warps take the first line of each sequence.
DEVICE void prefetch_pages(const Parameters &p, u32 warp) {
    const u32 batch = greater(u32(p.batch), 1u);
    const u32 column = warp / batch * WARP_THREADS + threadIdx.x % WARP_THREADS;
    if (PAGE_TABLE && i64(column) * p.page_size.value < p.keys)
        prefetch_entry<PAGE_TABLE>(p, warp % batch, column);
}

// Of a range that is bad: the start, if it lies outside the tensor, or else the end.
DEVICE void report_range(const Parameters &p, int start, int end, i64 limit) {
    report_fault(p, FAULT_START, start < 0 || start > limit ? start : end, limit);
}

// False for bad starts.
DEVICE bool find_queries(const Parameters &p, int s, WorkItem &item) {
    const int batch = int(p.batch), tokens = int(p.queries);
    int start = load_entry<i32, Q_STARTS>(p, lesser(s, batch)),
        end = load_entry<i32, Q_STARTS>(p, s < batch ? s + 1 : 0);
    if (s == batch) start = 0;
    if (s > batch) end = tokens;
    const bool good = u32(start) <= u32(end) && u32(end) <= u32(tokens);
    if (!good) report_range(p, start, end, tokens);
    item.q_start = start;
    item.queries = good ? end - start : 0;
    return good;
}

DEVICE void find_keys(const Parameters &p, int s, int length, WorkItem &item) {
    int room = int(p.keys);
    if constexpr (KV_STARTS) {
        const int start = load_entry<i32, KV_STARTS>(p, s),
                  end = load_entry<i32, KV_STARTS>(p, s + 1);
        if (start < 0 || end < start || end > p.kv_extent)
            return report_range(p, start, end, p.kv_extent);
        item.kv_start = start;
        room = lesser(room, end - start);
        if (!p.arguments[LENGTHS].data) length = end - start;
    }
    item.length = within(length, 0, room);
    if (item.length != length && item.queries > 0) report_fault(p, FAULT_LENGTH, length, room);
}

// Bad starts could give one token to several sequences, so no token then belongs to any. This sets
// `bad_starts` for those of sequence s, and the caller must then describe all anew with it set.
DEVICE WorkItem describe(const Parameters &p, int s, bool &bad_starts) {
    WorkItem item = {s < p.batch ? s : -1, 0, int(p.queries), 0, 0, 0, 0, 0, 1};
    if (bad_starts) {
        if (s != p.batch) item.queries = 0;
        return item;
    }
    const int length =
        s < p.batch && p.arguments[LENGTHS].data ? load_entry<i32, LENGTHS>(p, s) : 0;
    if constexpr (Q_STARTS) bad_starts = !find_queries(p, s, item);
    if (s < p.batch) find_keys(p, s, length, item);
    return item;
}

DEVICE u32 tiles_of(const Parameters &p, const WorkItem &item, u32 rows) {
    return (item.queries * u32(p.pack.value) + rows - 1) / rows;
}

// The most that one of its tiles reads.
DEVICE u32 keys_of(const Parameters &p, const WorkItem &item, int rows) {
    return u32(lesser(i64(item.length), p.window + lesser(item.queries, rows)));
}

// None for a sequence that goes to decoding.
DEVICE u32 listed_tiles(const Parameters &p, const WorkItem &item, u32 rows) {
    return item.queries > p.few_queries ? tiles_of(p, item, rows) : 0;
}

// With INVARIANT, half a chunk, so that a last chunk which is not full gets a split too.
DEVICE u32 least_split_keys(const Parameters &p) { return u32(p.least_keys) >> INVARIANT; }

// The fewest keys in a split, when the listed tiles read so many in all.
DEVICE u32 split_keys(const Parameters &p, u64 keys) {
    return u32(within((keys + p.places - 1) / u64(p.places), u64(least_split_keys(p)), u64(~0u)));
}

// Rounding down keeps the splits of all sequences within `places` items, which is what the host has
// room for. The partials of chunks must fit in what the splits of full tiles would take.
DEVICE short splits_of(const Parameters &p, const WorkItem &item, u32 split_keys) {
    const u32 rows = u32(p.rows);
    const u32 splits = within(keys_of(p, item, rows) / split_keys, 1u, u32(p.most_splits));
    if (!INVARIANT) return short(splits);
    const u64 partials = u64(item.queries * u32(p.pack.value)) * Sequence::of(item).partials(p);
    return short(partials <= u64(tiles_of(p, item, rows)) * rows * splits ? splits : 1);
}

DEVICE WorkItem nth_item(WorkItem sequence, u32 index, u32 rows) {
    sequence.row = index / sequence.splits * rows;
    sequence.split = short(index % sequence.splits);
    return sequence;
}

DEVICE void store_item(void *items, u32 place, const WorkItem &item) {
    const auto halves = bit_cast<Vector<Vector<i32, 4>, 2>>(item);
    i32 *const words = (i32 *)((WorkItem *)items + place);
    store(words, halves.at[0]);
    store(words + 4, halves.at[1]);
}
