// Joins the splits of the keys. A warp owns a piece of one row of `out`. Its lanes form teams that
// divide the splits, and in a team a lane has four columns: the more splits, the narrower a piece.
//
// In a ragged or paged call, each split of a tile brings some warps, which share the tile's pieces.
#pragma slot constants

#include "attention/result.cu"

// Over the teams, of so many lanes each.
DEVICE Partial merge_teams(Partial own, int lanes) {
    f32 max = own.total.max;
#pragma unroll 1
    for (int apart = lanes; apart < WARP_THREADS; apart *= 2) max = fmax(max, shuffle(max, apart));
    const f32 factor = correction(own.total.max, max);
    own.total = {max, own.total.sum * factor};
#pragma unroll
    for (f32 &sum : own.accum.at) sum *= factor;
#pragma unroll 1
    for (int apart = lanes; apart < WARP_THREADS; apart *= 2) {
        own.total.sum += shuffle(own.total.sum, apart);
#pragma unroll
        for (f32 &sum : own.accum.at) sum += shuffle(sum, apart);
    }
    return own;
}

DEVICE void merge_piece(const Parameters &p, const Sequence &sequence, const Row &row, int piece) {
    const int lane = threadIdx.x % WARP_THREADS, splits = sequence.splits(p);
    const int bits = merge_team_bits(splits), lanes = 1 << bits, teams = WARP_THREADS >> bits;
    const int column = (piece * lanes + (lane & lanes - 1)) * 4;
    const i64 first = partial_index(p, sequence, row, 0);
    const Online<f32> *const totals = (Online<f32> *)p.partial_totals + first;
    const f32 *const values =
        (f32 *)p.partial_values + first * p.dv + lesser(column, int(p.dv) - 4);
    Partial all = {Online<f32>::identity(), {}};
#pragma unroll 1
    for (int split = lane >> bits; split < splits; split += MERGE_LOADS * teams) {
        Partial parts[MERGE_LOADS + 1];
#pragma unroll
        for (int i = 0; i < MERGE_LOADS; i++) {
            const int at = split + i * teams;
            parts[i] = {Online<f32>::identity(), {}};
            if (at < splits) parts[i] = {load_one(totals + at), load<4>(values + at * int(p.dv))};
        }
        parts[MERGE_LOADS] = all;
        all = merge(parts);
    }
    if (teams > 1) all = merge_teams(all, lanes);
    if (lane >= lanes) return;
    const f32 factor = conclude(p, sequence, row, all.total, column == 0);
    RowWriter<false>(p, Place{sequence}, row, factor).put(column, all.accum);
}

DEVICE void merge_listed(const Parameters &p, u32 warp) {
    const bool late = warp >= p.lists[0].warps;
    const SplitList &list = p.lists[late];
    int slot = warp - (late ? u32(p.lists[0].warps) : 0);
    const bool exists = slot < list.warps;
    const int own = divmod(slot, list.split_warps), pack = divmod(slot, list.packs);
    // This kernel is shorter than a launch, so the next one must not wait to start.
    pdl_launch_dependents();
    pdl_wait();
    if (!exists) return;
    const WorkItem item = load_item(list.items, slot);
    if (item.splits < 2) return;
    const int each = int(list.split_warps.value), pieces = merge_pieces(item.splits, int(p.dv));
    const int rows = lesser(item.queries * int(list.pack.value) - item.row, int(list.rows));
#pragma unroll 1
    for (int at = item.split * each + own; at < rows * pieces; at += item.splits * each) {
        int query = item.row + u32(at) / pieces;
        const int head = pack * int(list.pack.value) + divmod(query, list.pack);
        merge_piece(p, Sequence::of(item), {head, query, true}, u32(at) % pieces);
    }
}

KERNEL(WARP_THREADS *MERGE_WARPS, MERGE_BLOCKS_PER_SM)
attention_merge(const __grid_constant__ Parameters p) {
    const u32 warp = blockIdx.x * MERGE_WARPS + threadIdx.x / WARP_THREADS;
    if constexpr (SCHEDULED) return merge_listed(p, warp);
    const u32 pieces = merge_pieces(int(p.splits.value), int(p.dv)), row = warp / pieces;
    const u32 stack = row / u32(p.queries), heads = u32(p.heads);
    const Sequence sequence = {Index(stack / heads)};
    const Row own = {int(stack % heads), int(row % u32(p.queries)), true};
    pdl_sync();
    if (sequence.index < p.batch) merge_piece(p, sequence, own, warp % pieces);
}
