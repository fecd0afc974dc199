// How decoding's blocks share a ragged or paged call, as in stream-K. The blocks of keys of all the
// tiles lie end to end, and each place, which is one block for each pack of heads, takes an equal
// share of that line. Every block works this out for itself, so no kernel has to plan before it.
//
// With tiles of 5, 1 and 9 blocks and a share of 4, the second place takes the last block of the
// first tile, the second tile, and two blocks of the third.
#include "attention/batch.cu"
#include "attention/problem.cu"

// The part of one tile that a place takes.
struct alignas(VECTOR_BYTES) Segment {
    WorkItem item;
    int first, blocks;
    u32 next; // where the next tile starts
};

// The host sees to it that the line is shorter than LONGEST_LINE.
struct alignas(VECTOR_BYTES) Tally {
    u32 cost, tiles, longest; // in blocks; `longest` is BAD_STARTS if there are any
};
constexpr u32 BAD_STARTS = ~0u;

DEVICE Tally add(const Tally &a, const Tally &b) {
    return {a.cost + b.cost, a.tiles + b.tiles, greater(a.longest, b.longest)};
}

// Each of the block's last PLANNERS threads looks after a run of neighbouring sequences. A small
// call waits for every instruction here, so a run of one sequence is read only once.
template <int THREADS> struct Shares {
    static constexpr int PLANNERS = WARPGROUP_THREADS, WARPS = THREADS / WARP_THREADS,
                         FIRST_WARP = WARPS - PLANNERS / WARP_THREADS;

    // What it costs to start a tile, in blocks of keys.
    static constexpr u32 START_COST = 2;

    // At the start of shared memory.
    struct Board {
        Segment segment;
        Tally tallies[WARPS];
        u32 costs[WARPS];
    };

    const Parameters &p;
    Board &board = *(Board *)shared_memory();
    int place, pack;
    bool bad_starts = false;
    bool padded = false; // each tile starts a share, and the line then counts whole shares
    u32 share;
    int sequence, last; // of this thread's run: the one that it has come to, and the end
    WorkItem current;   // that sequence, until the first segment has been found
    u32 from, to;       // where those lie on the line
    u32 at, end;        // what is left of the block's share

    DEVICE u32 tiles(const WorkItem &item) const {
        return item.queries <= p.few_queries ? tiles_of(p, item, TILE_Q) : 0;
    }
    DEVICE u32 blocks(const WorkItem &item) const {
        return greater((keys_of(p, item, TILE_Q) + TILE_KV - 1) / TILE_KV, 1u);
    }
    DEVICE u32 cost(u32 blocks) const {
        return padded ? (blocks + share - 1) / share : START_COST + blocks;
    }

    DEVICE Tally tally() {
        Tally own = {};
        current = {};
#pragma unroll 1
        for (int s = last - 1; s >= sequence; s--) {
            bool bad = bad_starts;
            current = describe(p, s, bad);
            const u32 count = tiles(current), each = count ? blocks(current) : 0;
            own = add(own,
                      {count * (START_COST + each), count, bad == bad_starts ? each : BAD_STARTS});
        }
        own = {__reduce_add_sync(~0u, own.cost), __reduce_add_sync(~0u, own.tiles),
               __reduce_max_sync(~0u, own.longest)};
        if (threadIdx.x % WARP_THREADS == 0) board.tallies[threadIdx.x / WARP_THREADS] = own;
        __syncthreads();
        Tally all = {};
#pragma unroll
        for (int w = FIRST_WARP; w < WARPS; w++) all = add(all, board.tallies[w]);
        return all;
    }

    // Padding makes the shares longer, but spares the places a second start and often the merge.
    DEVICE void choose_share(const Tally &all) {
        const auto divide_up = [](u32 n, const Divisor &by) {
            return u32(divide(int(n + u32(by.value) - 1), by));
        };
        const u32 places = u32(p.places), least = (u32(p.least_keys) + TILE_KV - 1) / TILE_KV;
        share = greater(greater(divide_up(all.cost, p.by_places), least),
                        divide_up(all.longest, p.by_cuts));
        if (all.tiles > places) return;
        // Either bound leaves enough places: every tile has as many, or wastes less than one.
        const u32 each = places / greater(all.tiles, 1u), spare = places - all.tiles;
        const u32 spread = (all.cost - START_COST * all.tiles) / greater(spare, 1u) + 1;
        const u32 enough = greater(lesser((all.longest + each - 1) / each, spare ? spread : ~0u),
                                   greater(least, divide_up(all.longest, p.splits)));
        padded = enough <= share + START_COST;
        if (padded) share = enough;
    }

    // Puts the runs on the line, and gives its length.
    DEVICE u32 lay_out() {
        u32 own = tiles(current) * cost(blocks(current));
#pragma unroll 1
        for (int s = sequence + 1; s < last; s++) {
            const WorkItem item = describe(p, s, bad_starts);
            own += tiles(item) * cost(blocks(item));
        }
        to = scan_lanes(own, [](u32 a, u32 b) { return a + b; });
        if (threadIdx.x % WARP_THREADS == WARP_THREADS - 1)
            board.costs[threadIdx.x / WARP_THREADS] = to;
        __syncthreads();
        u32 all = 0;
#pragma unroll
        for (int w = FIRST_WARP; w < WARPS; w++) {
            if (w == threadIdx.x / WARP_THREADS) to += all;
            all += board.costs[w];
        }
        from = to - own;
        return all;
    }

    // It reads no memory, so it may come before pdl_wait.
    DEVICE Shares(const Parameters &p) : p(p), place(blockIdx.x) {
        pack = divmod(place, p.packs);
        const int count = sequence_count(p), each = (count + PLANNERS - 1) / PLANNERS;
        const int own = int(threadIdx.x) - (THREADS - PLANNERS);
        sequence = within(own * each, 0, count);
        last = within(own * each + each, 0, count);
        if (p.follows) return; // the kernel before has read the same
        if (sequence < last) prefetch_sequence(p, sequence);
        prefetch_pages(p, blockIdx.x * WARPS + threadIdx.x / WARP_THREADS);
    }

    DEVICE void start() {
        Tally all;
#pragma unroll 1
        while ((all = tally()).longest == BAD_STARTS) {
            bad_starts = true;
            __syncthreads();
        }
        choose_share(all);
        const u32 length = lay_out();
        const u32 step = padded ? 1 : share;
        at = u32(lesser(u64(place) * step, u64(length)));
        end = lesser(at + step, length);
    }

    // For a whole tile whose blocks start so far into the share. A place that has only its
    // START_COST gets no blocks.
    DEVICE void cut_to_share(Segment &tile, int first) const {
        if (first >= int(share) || (p.most_splits == 1 && first < 0)) tile.blocks = 0;
        if (tile.blocks == 0 || p.most_splits == 1) return;
        const u32 done = greater(-first, 0), left = greater(first + tile.blocks - int(share), 0);
        tile.item.split = short((done + share - 1) / share);
        tile.item.splits = short(tile.item.split + 1 + (left + share - 1) / share);
        tile.first = done;
        tile.blocks -= done + left;
    }

    // For the thread whose run holds `at`.
    DEVICE Segment find() {
        WorkItem item = current;
        u32 count, each;
#pragma unroll 1
        for (bool known = item.splits > 0;; sequence++, known = false) {
            if (!known) item = describe(p, sequence, bad_starts);
            count = blocks(item), each = cost(count);
            if (from + tiles(item) * each > at) break;
            from += tiles(item) * each;
        }
        const u32 tile = at - from < each ? 0 : (at - from) / each, next = from + (tile + 1) * each;
        item.row = tile * TILE_Q;
        Segment own = {item, 0, int(count), next};
        if (padded) {
            own.item.split = short(at + each - next), own.item.splits = short(each);
            own.first = own.item.split * share;
            own.blocks = lesser(count - own.first, share);
        } else {
            cut_to_share(own, next - count - place * share);
        }
        // A tile's partials take the slots from its first split's on. Indices wrap.
        own.item.first_partial = u32(p.first_partial) +
                                 (2 * (place - own.item.split) + 1) * u32(p.slot_partials) -
                                 divide(item.row, p.pack) * u32(p.heads) * own.item.splits;
        return own;
    }

    // The whole block calls it, and the planners with PLANS. Of `split_items`, a place has one slot
    // for a tile that an earlier place began, and one for a tile that it begins.
    template <bool PLANS, class Attend> DEVICE void for_each(const Attend &attend) {
        const bool lists = PLANS && pack == 0 && threadIdx.x == THREADS - 1 && p.most_splits > 1;
        for (int i = 0; i < 2 && lists; i++) store_item(p.split_items, 2 * place + i, {});
#pragma unroll 1
        while (at < end) {
            if (PLANS && from <= at && at < to) board.segment = find();
            current = {};
            __syncthreads();
            const Segment own = board.segment;
            __syncthreads();
            at = own.next;
            if (lists && own.item.splits > 1)
                store_item(p.split_items, 2 * place + (own.item.split == 0), own.item);
            // A tile's last split takes all that is left: a window that straddles the edge of a
            // block has one more than the line counts.
            const Work whole = whole_work<TILE_Q, TILE_KV>(p, place_of(p, own.item, pack));
            const bool ends = own.item.split == own.item.splits - 1;
            if (own.blocks > 0)
                attend(part_of<TILE_KV>(whole, own.first, ends ? whole.blocks : own.blocks));
            __syncthreads();
        }
    }
};
