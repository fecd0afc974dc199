// Which tile a block works on.
//
// Tiles are numbered by raster group: a few rows of tiles, which are taken column by column. So the
// blocks that run together share both operands in the L2 cache. The host may ask for groups of
// columns instead. Batches come one after another, unless they are interleaved and take turns at
// each tile. The splits of k come last.
//
// In a routed product, the kernel before has listed each group's rows of tiles. So asking for a
// tile waits for that kernel.
#include "matmul/row_by_row.cu"

struct Tile {
    Index batch, split, row, column, k_begin, k_end;
    Index group_end; // in a routed product: no row from this one on is the tile's

    template <int I> DEVICE Index first_row() const { return I == A ? row : column; }
};

// The end of the rows of factor I that a tile may use.
template <int I> DEVICE Index rows_of(const Parameters &p, const Tile &tile) {
    return I == B ? Index(p.n) : ROUTED ? tile.group_end : Index(p.m);
}

DEVICE Index tile_count(const Parameters &p) {
    if constexpr (!ROUTED) return Index(p.tiles.count);
    pdl_wait();
    return load_one(&p.routes->count) * Index(p.tiles.batch_tiles.value);
}

// For a block that has one tile: whether the routing left none for it.
template <class P> DEVICE bool is_spare(const P &p, Index index) {
    if constexpr (ROUTED == ROW_BY_ROW)
        return OwnRow(p, index).clear_if_idle(p);
    else
        return ROUTED && index >= tile_count(p);
}

template <int DOWN, int ACROSS, class P>
DEVICE Tile routed_tile_at(const P &p, Index index, int rank) {
    if constexpr (ROUTED == ROW_BY_ROW) {
        const OwnRow own(p, index);
        return {Index(own.expert(p)), 0, own.row, own.column, 0, Index(p.k), own.row + 1};
    }
    const Divisor &columns = p.tiles.batch_tiles;
    const RoutedRows rows =
        bit_cast<RoutedRows>(load<4>((const i32 *)(p.routes->list + divide(index, columns))));
    const u32 height = u32(rows.end - rows.begin + DOWN * TILE_M - 1) / (DOWN * TILE_M);
    const Either<WIDE, u64, u32> within = index - rows.first * Index(columns.value);
    const Index row = rows.begin + (Index(within % height) * DOWN + rank % DOWN) * TILE_M;
    const Index column = (Index(within / height) * ACROSS + rank / DOWN) * TILE_N;
    return {rows.group, 0, row, column, 0, Index(p.k), rows.end};
}

// How deep the product is in this batch: the phases of a transposed convolution may differ.
template <bool SPLITS, class P> DEVICE Index depth_of(const P &p, Index batch) {
    if constexpr (IM2COL == 0 || SPLITS) {
        return Index(p.k);
    } else {
        Index depth = Index(p.tap_k.value);
#pragma unroll
        for (int d = 0; d < IM2COL; d++) {
            const Im2colAxis &axis = p.im2col_axes[d];
            Index later = divmod(batch, axis.phases) + axis.before;
            depth *=
                1 + divide(Index(axis.taps.value) - 1 - divmod(later, axis.phases), axis.phases);
        }
        return depth;
    }
}

// The blocks of a cluster take DOWN by ACROSS neighbouring tiles, and `rank` is the block's own.
template <int DOWN = 1, int ACROSS = 1, bool SPLITS = SPLIT>
DEVICE Tile tile_at(const Parameters &p, Index index, int rank = 0) {
    if constexpr (ROUTED) return routed_tile_at<DOWN, ACROSS>(p, index, rank);
    const TileOrder &tiles = p.tiles;
    Tile tile;
    tile.batch = divmod(index, tiles.interleaved);
    Index group = divmod(index, tiles.batch_tiles);
    tile.batch += divmod(index, tiles.batches);
    tile.split = index;
    Index column = divmod(group, tiles.group_tiles);
    const Index row =
        group * Index(tiles.group_rows.value) +
        divmod(column, group == Index(tiles.last_group) ? tiles.last_group_rows : tiles.group_rows);
    const bool across = i32(tiles.across);
    tile.row = ((across ? column : row) * DOWN + rank % DOWN) * TILE_M;
    tile.column = ((across ? row : column) * ACROSS + rank / DOWN) * TILE_N;
    tile.k_begin = SPLITS ? tile.split * Index(tiles.split_k_extent) : 0;
    const bool last = !SPLITS || Index(p.k) - tile.k_begin < Index(tiles.split_k_extent);
    tile.k_end =
        last ? depth_of<SPLITS>(p, tile.batch) : tile.k_begin + Index(tiles.split_k_extent);
    return tile;
}

// For a persistent kernel: each cluster takes tile after tile, a whole grid apart. A cluster that
// is DEEP times larger has only one turn, and its parts take the splits of k.
template <int DOWN = 1, int ACROSS = 1, int DEEP = 1> struct PersistentScheduler {
    static constexpr int CLUSTER = DOWN * ACROSS;

    const Parameters &p;
    // Of the next tile.
    Index index = blockIdx.x / (CLUSTER * DEEP) +
                  blockIdx.x / CLUSTER % DEEP * (gridDim.x / (CLUSTER * DEEP));
    const Index count = tile_count(p);

    DEVICE bool done() const { return index >= count; }

    DEVICE bool next(Tile &tile) {
        if (done()) return false;
        tile = tile_at<DOWN, ACROSS, (SPLIT || DEEP != 1)>(p, index, blockIdx.x % CLUSTER);
        index += gridDim.x / CLUSTER;
        return true;
    }

    DEVICE bool draw(Tile &tile) { return next(tile); }
};
