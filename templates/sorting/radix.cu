// A stable radix sort, from the lowest byte of the keys, in one launch. A block owns a tile of a
// row, and a warp a run of the tile. Thread d keeps the books of digit d.
//
// A row of one tile stays in its block for all passes. Longer rows have blocks for each pass, which
// start once the pass before has ended. Pass 0 counts the row's digits. In each later one, a block
// looks back for how many of each digit the tiles before it have, and writes its own after those.
#pragma slot constants

#include "device/atomic.cu"
#include "device/flags.cu"
#include "device/lanes.cu"
#include "device/match.cu"
#include "sorting/entries.cu"

constexpr int WARPS = THREADS / WARP_THREADS;

struct Shared {
    Entry entries[UNROLL * THREADS];
    u32 counts[WARPS][DIGITS];
    u32 moves[DIGITS]; // from a place in the sorted tile to that in the row
    u64 warp_sums[WARPS];
};
static_assert(sizeof(Shared) == SHARED_BYTES && DIGITS == THREADS && sizeof(Key) <= WARPS,
              "the host gives other shared memory");

struct Tile {
    const Parameters &p;
    Shared &shared;
    const u32 index, split; // of its row, and its own in that row
    const Row row = {p, index};
    const int held = int(p.held), warp = threadIdx.x / WARP_THREADS,
              lane = threadIdx.x % WARP_THREADS;
    const u32 first = split * held * THREADS,
              count = minimum(p.length - first, i64(held) * THREADS);
    Entry own[UNROLL] = {};

    static DEVICE u32 digit_of(const Entry &entry, int pass) {
        return u32(entry.key >> 8 * (pass - 1)) % DIGITS;
    }
    DEVICE Entry *buffer(int pass) const {
        return (Entry *)p.entries + ((pass - 1) % 2 * p.rows + index) * p.length;
    }
    // The row's count of each digit, and then that of the blocks that have ended the pass before.
    DEVICE u32 *totals(int pass) const {
        return (u32 *)((u64 *)p.counters + p.rows * p.splits * DIGITS) +
               (index * p.passes + pass - 1) * (DIGITS + 1);
    }

    // Calls body(u, place in the tile) for each of the thread's entries.
    template <class Body> DEVICE void for_held(const Body &body) const {
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            if (u == held) break;
            body(u, u32((warp * held + u) * WARP_THREADS + lane));
        }
    }

    // The spare places of a row's last tile take the last digit, and so stay at the end.
    DEVICE void take(int pass) {
        const auto column = [&](u32 place) { return first + (place < count ? place : 0); };
        if (pass > 1) {
            const Entry *const from = buffer(pass - 1);
            for_held([&](int u, u32 place) { own[u] = load_one(from + column(place)); });
        } else {
            Value values[UNROLL];
            for_held([&](int u, u32 place) { values[u] = load_one(row.at<KEYS>(column(place))); });
            for_held([&](int u, u32 place) { own[u] = entry_of(values[u], first + place); });
        }
        for_held([&](int u, u32 place) { own[u].key = place < count ? own[u].key : ~Key(0); });
    }

    // An id is its own key, unless it lies outside the table.
    template <class T> DEVICE Entry entry_of(T value, u32 column) const {
        if constexpr (SCATTERS)
            return {column, u64(i64(value)) < u64(p.table_rows) ? Key(value) : ~Key(0)};
        else
            return Entry::of(value, column);
    }

    DEVICE void clear_counts() const {
#pragma unroll
        for (int d = 0; d < DIGITS; d += WARP_THREADS) shared.counts[warp][d + lane] = 0;
        __syncwarp();
    }

    DEVICE void count_digits() const {
        clear_counts();
        __syncthreads();
#pragma unroll 1
        for (int pass = 1; pass <= int(p.passes); pass++) {
            u32 *const counts = shared.counts[pass - 1];
            for_held([&](int u, u32) { atomic_add_shared(counts + digit_of(own[u], pass), 1u); });
            __syncthreads();
            if (counts[threadIdx.x]) atomic_add(totals(pass) + threadIdx.x, counts[threadIdx.x]);
        }
    }

    // How many entries of this digit come before this one in the warp's run.
    DEVICE u32 rank_in_run(u32 digit) const {
        const u32 peers = match_byte(digit);
        const u32 rank = shared.counts[warp][digit] + __popc(peers & ((1u << lane) - 1));
        __syncwarp();
        if (peers >> lane == 1) shared.counts[warp][digit] = rank + 1;
        __syncwarp();
        return rank;
    }

    DEVICE u64 sum_of_threads_before(u64 term) const {
        u64 sum = scan_lanes(term, [](u64 a, u64 b) { return a + b; });
        if (lane == WARP_THREADS - 1) shared.warp_sums[warp] = sum;
        __syncthreads();
#pragma unroll
        for (int w = 0; w < WARPS - 1; w++) sum += w < warp ? shared.warp_sums[w] : 0;
        return sum - term;
    }

    // A tile's word has a count under a tag: twice the pass for its own count, and one more for
    // that of all tiles up to it.
    DEVICE u64 *word_of(u32 tile) const {
        return (u64 *)p.counters + (index * p.splits + tile) * DIGITS + threadIdx.x;
    }
    static DEVICE u64 tag(int pass, bool is_running) { return u64(2 * pass + is_running) << 32; }

    DEVICE u32 look_back(int pass) const {
        constexpr int AT_ONCE = 8;
        u32 sum = 0;
#pragma unroll 1
        for (int tile = int(split) - 1;; tile -= AT_ONCE) {
            u64 words[AT_ONCE];
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++)
                words[i] = peek_word(word_of(tile > i ? tile - i : 0));
#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                if (words[i] < tag(pass, false))
                    words[i] = await_word(word_of(tile - i), tag(pass, false));
                sum += u32(words[i]);
                if (words[i] >= tag(pass, true)) return sum;
            }
        }
    }

    // Leaves the tile in shared memory, in the order of one digit.
    DEVICE void sort(int pass) const {
        const bool is_split = p.splits > 1;
        const u64 in_row = is_split ? load_one(totals(pass) + threadIdx.x) : 0;
        u32 ranks[UNROLL] = {}, total = 0;
        clear_counts();
        for_held([&](int u, u32) { // a rank and its digit share a register
            ranks[u] = rank_in_run(digit_of(own[u], pass)) + (digit_of(own[u], pass) << 16);
        });
        __syncthreads();
#pragma unroll
        for (int w = 0; w < WARPS; w++) total += shared.counts[w][threadIdx.x];
        if (is_split) publish_word(word_of(split), tag(pass, split == 0) | total);
        const u64 starts = sum_of_threads_before(in_row << 32 | total);
        u32 next = u32(starts);
#pragma unroll
        for (int w = 0; w < WARPS; w++) {
            const u32 in_run = shared.counts[w][threadIdx.x];
            shared.counts[w][threadIdx.x] = next, next += in_run;
        }
        __syncthreads();
        for_held([&](int u, u32) {
            shared.entries[shared.counts[warp][ranks[u] >> 16] + u16(ranks[u])] = own[u];
        });
        const u32 before = split ? look_back(pass) : 0;
        if (split) publish_word(word_of(split), tag(pass, true) | (before + total));
        shared.moves[threadIdx.x] = is_split ? u32(starts >> 32) + before - u32(starts) : 0;
        __syncthreads();
    }

    DEVICE void write(int pass) const {
        Entry *const to = buffer(p.splits > 1 ? pass : 1);
#pragma unroll 4
        for (u32 i = threadIdx.x; i < count; i += THREADS) {
            const Entry entry = shared.entries[i];
            const u32 place = i + shared.moves[digit_of(entry, pass)];
            if (SCATTERS || pass < p.passes)
                store_one(to + place, entry);
            else if (place < p.k)
                row.put(place, entry);
        }
    }
};

KERNEL(THREADS, SORT_BLOCKS_PER_SM) sorting_radix(const __grid_constant__ Parameters p) {
    const u32 splits = u32(p.splits), in_pass = u32(p.rows) * splits, block = blockIdx.x % in_pass;
    Tile tile = {p, *(Shared *)shared_memory(), block / splits, block % splits};
    int pass = splits > 1 ? blockIdx.x / in_pass : 1;
    pdl_sync();
    if (splits > 1 && pass > 0) {
        if (threadIdx.x == 0) await_count(tile.totals(pass) + DIGITS, splits);
        __syncthreads();
    }
    tile.take(pass);
    if (pass == 0) {
        tile.count_digits();
    } else {
#pragma unroll 1
        for (;; pass++) {
            tile.sort(pass);
            if (splits > 1 || pass == p.passes) break;
#pragma unroll
            for (Entry &each : tile.own) each = {}; // or those past `held` would keep registers
            tile.for_held([&](int u, u32 place) { tile.own[u] = tile.shared.entries[place]; });
        }
        tile.write(pass);
    }
    if (pass == p.passes) return;
    __syncthreads();
    if (threadIdx.x == 0) atomic_add_acq_rel(tile.totals(pass + 1) + DIGITS, 1);
}
