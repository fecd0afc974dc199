// The first few of a short row. Some threads of a warp hold the row, and find one entry a round.
// Each thread sorts its entries in fours, and only the head of each four takes part in a round.
#pragma slot constants

#include "sorting/entries.cu"

constexpr int HELD = UNROLL * WIDTH, FOURS = HELD / 4;
static_assert(HELD * THREADS * sizeof(Entry) == SHARED_BYTES, "the host gives other shared memory");

DEVICE void order(Entry &a, Entry &b) {
    const Entry first = merge(a, b);
    b = precedes(a, b) ? b : a, a = first;
}

KERNEL(THREADS) sorting_warp(const __grid_constant__ Parameters p) {
    const int group = 1 << p.shift, member = threadIdx.x & (group - 1), k = int(p.k);
    const i64 index = (i64(blockIdx.x) * THREADS + threadIdx.x) >> p.shift;
    const Row row(p, minimum(index, p.rows - 1));
    Entry entries[HELD], heads[FOURS], kept = Entry::last();
    Entry *const behind = (Entry *)shared_memory(); // the heads: [FOURS][4][THREADS]
    int next[FOURS];
    pdl_sync();
    if ((i64(blockIdx.x) * THREADS + threadIdx.x / WARP_THREADS * WARP_THREADS) >> p.shift >=
        p.rows)
        return;
    row.take(member, group, entries);
#pragma unroll
    for (int f = 0; f < FOURS; f++) {
        Entry *const e = entries + 4 * f;
        order(e[0], e[1]), order(e[2], e[3]), order(e[0], e[2]), order(e[1], e[3]);
        order(e[1], e[2]);
        heads[f] = e[0], next[f] = 4 * f * THREADS + threadIdx.x;
#pragma unroll
        for (int i = 0; i < 4; i++)
            behind[next[f] + i * THREADS] = i < 3 ? e[i + 1] : Entry::last();
    }
#pragma unroll 1
    for (int round = 0; round < k; round += group) {
        // The members keep the winners in turn, and write them together.
        const int turns = k - round < group ? k - round : group;
#pragma unroll 1
        for (int turn = 0; turn < turns; turn++) {
            Entry first = heads[0];
#pragma unroll
            for (int f = 1; f < FOURS; f++) first = merge(first, heads[f]);
            first = merge_lanes(first, 1, group);
#pragma unroll
            for (int f = 0; f < FOURS; f++)
                if (heads[f].column == first.column) heads[f] = behind[next[f]], next[f] += THREADS;
            if (turn == member) kept = first;
        }
        if (member < turns && index < p.rows) row.put(round + member, kept);
    }
}
