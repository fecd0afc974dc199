// In place of schedule.cu, for a call of few sequences whose tiles need no sorting. One warp of
// each block lists the block's own items in shared memory, so no kernel has to plan before it. A
// lane first describes a sequence, and then finds the item of a turn.
//
// The items count through the sequences in order, and through each one's tiles from the last.
#include "attention/batch.cu"
#include "attention/scheduler.cu"

struct alignas(VECTOR_BYTES) BlockList {
    WorkItem items[LIST_TURNS];
    int tiles; // of all blocks

    struct Counts {
        u32 items, partials;
    };

    // Sets the sequence's splits, and counts the items that need merging. One block lists those.
    static DEVICE u32 split(const Parameters &p, WorkItem &sequence, u32 tiles) {
        const u64 keys = scan_lanes(u64(tiles) * keys_of(p, sequence, TILE_Q),
                                    [](u64 a, u64 b) { return a + b; });
        sequence.splits = splits_of(p, sequence, split_keys(p, from_lane(keys, WARP_THREADS - 1)));
        Counts own = {tiles * sequence.splits,
                      sequence.queries * u32(p.heads) * Sequence::of(sequence).partials(p)};
        if (tiles == 0 || sequence.splits == 1) own = {};
        const Counts end = scan_lanes(own, [](Counts a, Counts b) {
            return Counts{a.items + b.items, a.partials + b.partials};
        });
        sequence.first_partial = end.partials - own.partials;
#pragma unroll 1
        for (u32 i = 0; i < own.items && blockIdx.x == gridDim.x - 1; i++)
            store_item(p.split_items, end.items - 1 - i, nth_item(sequence, i, TILE_Q));
        return from_lane(end.items, WARP_THREADS - 1);
    }

    // A small call waits for every instruction here.
    DEVICE void fill(const Parameters &p) {
        const int lane = threadIdx.x % WARP_THREADS, s = lesser(lane, sequence_count(p) - 1);
        bool bad_starts = false;
        WorkItem sequence = describe(p, s, bad_starts);
        bad_starts = __ballot_sync(~0u, bad_starts);
        if (bad_starts) sequence = describe(p, s, bad_starts);
        const u32 count = lane == s ? listed_tiles(p, sequence, TILE_Q) : 0;
        const bool is_long = count > 0 && sequence.length >= 2 * int(least_split_keys(p));
        const bool splits = p.most_splits > 1 && __ballot_sync(~0u, is_long);
        const u32 merged = splits ? split(p, sequence, count) : 0;

        const int index = divide(tile_index(p, lane), p.packs);
        int end = 0, owner = 0, from_last = 0;
#pragma unroll 1
        for (int other = 0; other < sequence_count(p); other++) {
            const bool has_come = end <= index;
            end += from_lane(count * sequence.splits, other);
            if (has_come) owner = other, from_last = end - 1 - index;
        }
        WorkItem item = from_lane(sequence, owner);
        item.row = from_last * TILE_Q;
        items[lane] = splits ? nth_item(item, from_last, TILE_Q) : item;
        if (lane == 0) tiles = end * int(p.packs.value);
        if (p.most_splits == 1 || blockIdx.x != gridDim.x - 1) return;
#pragma unroll 1
        for (u32 i = merged + lane; i < p.places; i += WARP_THREADS)
            store_item(p.split_items, i, {});
    }
};
static_assert(sizeof(BlockList) == BLOCK_LIST_BYTES, "the host gives other shared memory");
