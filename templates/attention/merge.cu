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

// Four columns of a row's partials.
struct Partials {
    const Online<f32> *totals;
    const f32 *values;

    DEVICE Partial at(const Parameters &p, int index, bool exists) const {
        if (!exists) return {Online<f32>::identity(), {}};
        return {load_one(totals + index), load<4>(values + index * int(p.dv))};
    }
};

DEVICE Partial merge_splits(const Parameters &p, const Partials &own, int splits, int bits) {
    const int teams = WARP_THREADS >> bits;
    Partial all = {Online<f32>::identity(), {}};
#pragma unroll 1
    for (int split = threadIdx.x % WARP_THREADS >> bits; split < splits;
         split += MERGE_LOADS * teams) {
        Partial parts[MERGE_LOADS + 1];
#pragma unroll
        for (int i = 0; i < MERGE_LOADS; i++)
            parts[i] = own.at(p, split + i * teams, split + i * teams < splits);
        parts[MERGE_LOADS] = all;
        all = merge(parts);
    }
    return teams > 1 ? merge_teams(all, 1 << bits) : all;
}

// As chunks.cu does, over the chunks that the row sees.
DEVICE Partial fold_chunks(const Parameters &p, const Partials &own, const Sequence &sequence,
                           const Row &row) {
    const Work keys = whole_work<1, 1>(p, {sequence, row.head, row.query * Index(p.pack.value)});
    const int size = int(p.least_keys), ring = sequence.partials(p), top = keys.key / size;
    int left = keys.blocks ? top + 1 - (keys.key + 1 - keys.blocks) / size : 0, at = top % ring;
    Partial all = {Online<f32>::identity(), {}};
#pragma unroll 1
    while (left > 0) {
        Partial parts[MERGE_LOADS];
#pragma unroll
        for (Partial &part : parts) {
            part = own.at(p, at, left-- > 0);
            at = (at ? at : ring) - 1;
        }
#pragma unroll
        for (const Partial &part : parts) {
            const Fold fold(all.total, part.total);
            all.total = fold.total;
#pragma unroll
            for (int i = 0; i < 4; i++)
                all.accum.at[i] = fold.add(all.accum.at[i], part.accum.at[i]);
        }
    }
    return all;
}

// What the teams divide. A fold has an order, so one team takes it all.
DEVICE int shared_splits(int splits) { return INVARIANT ? 1 : splits; }

DEVICE void merge_piece(const Parameters &p, const Sequence &sequence, const Row &row, int piece) {
    const int lane = threadIdx.x % WARP_THREADS, splits = shared_splits(sequence.splits(p));
    const int bits = merge_team_bits(splits), lanes = 1 << bits;
    const int column = (piece * lanes + (lane & lanes - 1)) * 4;
    const i64 first = partial_index(p, sequence, row, 0);
    const Partials own = {(Online<f32> *)p.partial_totals + first,
                          (f32 *)p.partial_values + first * p.dv + lesser(column, int(p.dv) - 4)};
    const Partial all =
        INVARIANT ? fold_chunks(p, own, sequence, row) : merge_splits(p, own, splits, bits);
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
    const int each = int(list.split_warps.value),
              pieces = merge_pieces(shared_splits(item.splits), int(p.dv));
    const int rows = lesser(item.queries * int(list.pack.value) - item.row, int(list.rows));
#pragma unroll 1
    for (int at = item.split * each + own; at < rows * pieces; at += item.splits * each) {
        int query = item.row + u32(at) / pieces;
        const int head = pack * int(list.pack.value) + divmod(query, list.pack);
        merge_piece(p, Sequence::of(item), {head, query, true}, u32(at) % pieces);
    }
}

constexpr int THREADS = WARP_THREADS * MERGE_WARPS;

KERNEL(THREADS, MERGE_BLOCKS_PER_SM)
attention_merge(const __grid_constant__ Parameters p) {
    const u32 warp = blockIdx.x * MERGE_WARPS + threadIdx.x / WARP_THREADS;
    if constexpr (SCHEDULED) return merge_listed(p, warp);
    const u32 pieces = merge_pieces(shared_splits(int(p.splits.value)), int(p.dv)),
              row = warp / pieces;
    const u32 stack = row / u32(p.queries), heads = u32(p.heads);
    const Sequence sequence = {Index(stack / heads)};
    const Row own = {int(stack % heads), int(row % u32(p.queries)), true};
    // So few blocks end sooner than the next kernel could start.
    constexpr int FEW_BLOCKS = 32;
    if (gridDim.x <= FEW_BLOCKS) pdl_launch_dependents();
    pdl_sync();
    if (sequence.index < p.batch) merge_piece(p, sequence, own, warp % pieces);
}
