// Plans a ragged or paged call on the device, in one block, but for the sequences that go to
// decoding. It splits the keys of sequences that are long beside the rest, and lists every tile,
// costliest first. The kernel after it takes its work from that list alone.
//
// Items of about one cost are listed in any order, which changes no result.
#pragma slot constants

#include "attention/batch.cu"
#include "device/atomic.cu"

constexpr int THREADS = SCHEDULE_THREADS, WARPS = THREADS / WARP_THREADS;

struct Shared {
    u64 keys;                  // that all the tiles read
    u32 buckets[COST_BUCKETS]; // each one's count of items; then its next free place
    u32 bad_starts, partials, split_items, unused;
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the host gives other shared memory");

// Eight to each power of two of the keys that the item reads, with the most keys first.
DEVICE int bucket_of(const Parameters &p, const WorkItem &item) {
    i64 keys = item.length;
    if (p.causal) {
        const i64 end = divide(item.row + int(p.rows), p.pack) +
                        i64(p.causal == CAUSAL_BOTTOM_RIGHT ? item.length - item.queries : 0);
        keys = within(end, 0LL, lesser(keys, p.window + p.rows));
    }
    const u32 logarithm =
        (bit_cast<u32>(f32(u32(keys) / item.splits + 1)) - bit_cast<u32>(1.0f)) >> 20;
    return COST_BUCKETS - 1 - logarithm;
}

// A first pass counts the items in each bucket, and a second one writes them.
struct Pass {
    const Parameters &p;
    Shared &shared;
    const u32 split_keys;
    const bool writes;

    DEVICE void list(const WorkItem &sequence, u32 index) const {
        const WorkItem item = nth_item(sequence, index, u32(p.rows));
        const u32 place = atomic_add_shared(&shared.buckets[bucket_of(p, item)], 1u);
        if (writes) store_item(p.items, place, item);
        if (writes && item.splits > 1)
            store_item(p.split_items, atomic_add_shared(&shared.split_items, 1u), item);
    }

    DEVICE WorkItem split_sequence(int s) const {
        bool bad_starts = shared.bad_starts;
        WorkItem item = describe(p, s, bad_starts);
        if (item.queries <= p.few_queries) return {};
        item.splits = splits_of(p, item, split_keys);
        if (writes && item.splits > 1)
            item.first_partial = atomic_add_shared(
                &shared.partials, item.queries * u32(p.heads) * Sequence::of(item).partials(p));
        return item;
    }

    // A thread lists a short sequence's items itself, and its warp shares those of a long one.
    // Neighbouring sequences go to different warps.
    DEVICE void run() const {
        constexpr u32 FEW_ITEMS = 3;
        const int lane = threadIdx.x % WARP_THREADS;
#pragma unroll 1
        for (int first = threadIdx.x / WARP_THREADS; first < sequence_count(p); first += THREADS) {
            const int s = first + lane * WARPS;
            const WorkItem own = s < sequence_count(p) ? split_sequence(s) : WorkItem{};
            const u32 count = listed_tiles(p, own, u32(p.rows)) * own.splits;
#pragma unroll 1
            for (u32 i = 0; i < count && count <= FEW_ITEMS; i++) list(own, i);
#pragma unroll 1
            for (u32 lanes = __ballot_sync(~0u, count > FEW_ITEMS); lanes; lanes &= lanes - 1) {
                const WorkItem sequence = from_lane(own, __ffs(lanes) - 1);
                const u32 items = from_lane(count, __ffs(lanes) - 1);
#pragma unroll 1
                for (u32 i = lane; i < items; i += WARP_THREADS) list(sequence, i);
            }
        }
        __syncthreads();
    }
};

// One warp turns the counts into places.
DEVICE void place_buckets(const Parameters &p, u32 (&buckets)[COST_BUCKETS]) {
    constexpr int EACH = COST_BUCKETS / WARP_THREADS;
    u32 *const own = buckets + threadIdx.x * EACH, end = 0;
#pragma unroll
    for (int i = 0; i < EACH; i++) end += own[i];
    end = scan_lanes(end, [](u32 a, u32 b) { return a + b; });
    if (threadIdx.x == WARP_THREADS - 1) store_one((u32 *)p.item_count, end);
#pragma unroll
    for (int i = EACH - 1; i >= 0; i--) own[i] = end -= own[i];
}

KERNEL(THREADS) attention_schedule(const __grid_constant__ Parameters p) {
    Shared &shared = *(Shared *)shared_memory();
    for (int i = threadIdx.x; i < SHARED_BYTES / 4; i += THREADS) ((u32 *)&shared)[i] = 0;
    __syncthreads();
    prefetch_sequence(p, threadIdx.x);
    pdl_sync();

#pragma unroll 1
    for (int s = threadIdx.x; s < sequence_count(p); s += THREADS) {
        bool bad_starts = false;
        const WorkItem item = describe(p, s, bad_starts);
        const u64 keys = u64(listed_tiles(p, item, u32(p.rows))) * keys_of(p, item, int(p.rows));
        if (keys > 0) atomic_add_shared(&shared.keys, keys);
        if (bad_starts) atomic_add_shared(&shared.bad_starts, 1u);
    }
#pragma unroll 1
    for (int i = threadIdx.x; i < p.places && p.most_splits > 1; i += THREADS)
        store_item(p.split_items, i, {});
    __syncthreads();
    const u32 keys_in_split = split_keys(p, shared.keys);
#pragma unroll 1
    for (int pass = 0; pass < 2; pass++) {
        Pass{p, shared, keys_in_split, pass == 1}.run();
        if (pass == 0 && threadIdx.x < WARP_THREADS) place_buckets(p, shared.buckets);
        __syncthreads();
    }
}
