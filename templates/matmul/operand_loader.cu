// How TMA brings a tile's rows of one factor to shared memory, a slab at a time.
#include "device/hopper_params.h"
#include "device/tma.cu"
#include "matmul/scheduler.cu"
#include "matmul/tma_coords.cu"

constexpr int CLUSTER = CLUSTER_M * CLUSTER_N;

// Loads one operand of one tile. The blocks of a cluster that need the same rows each load a share
// of them, and multicast it. Rows past the operand's edge are left out, since TMA fills in zeros
// more slowly than it loads, and nothing that they give is stored.
//
// A routed A's last box may run on into the next group, and rows that are gathered are not TMA's to
// load at all. A slab has ROW_BYTES of each row, and a stored element holds PACKED values of k.
template <int I, int ROW_BYTES = LINE_BYTES, int PACKED = 1> struct OperandLoader {
    static constexpr bool EXACT = is_k_major<I> && !is_nested<I>; // the last box is cut to fit
    static constexpr int SHARERS = I == A ? CLUSTER_N : CLUSTER_M;
    static constexpr int BOX_ROWS = EXACT           ? TILE_ROWS<I> / SHARERS
                                    : is_k_major<I> ? WGMMA_M
                                                    : LINE_BYTES / sizeof(Stored<I>);
    static constexpr int BOXES = TILE_ROWS<I> / BOX_ROWS, OWN = (BOXES + SHARERS - 1) / SHARERS;
    static_assert(TILE_ROWS<I> % BOX_ROWS == 0 && BOX_ROWS % 8 == 0, "boxes are whole swizzles");
    static_assert(PACKED == 1 || EXACT, "packed elements lie in plain rows");
    static_assert(EXACT || !(I == A ? ROUTED : GATED), "its rows are plain and K-major");

    const TensorMap *maps[OWN]; // null for a box that is left out
    Coordinate rows[OWN], depth;
    int bytes;   // of a slab, from all who share it
    int tap = 0; // with IM2COL

    static DEVICE int rank() { return blockIdx.x % CLUSTER; }
    static DEVICE int box(int i) {
        return i * SHARERS + (I == A ? rank() / CLUSTER_M : rank() % CLUSTER_M);
    }

    // So many of the tile's rows, rounded up to what the boxes bring.
    static DEVICE int loaded_rows(int rows) {
        constexpr int EDGE = routed_edge_rows(BOX_ROWS);
        const int boxes = (rows + BOX_ROWS - 1) / BOX_ROWS * BOX_ROWS;
        if (I == A && GATHERS) return 0;
        if (I == B || !ROUTED) return EXACT ? rows : boxes;
        return boxes - rows >= BOX_ROWS - EDGE ? boxes - BOX_ROWS + EDGE : boxes;
    }

    template <class P> static DEVICE const TensorMap &edge_map(const P &p) {
        if constexpr (I == A && !WINDOWED)
            return p.a_edge_map;
        else
            return p.b_edge_map;
    }

    // Of box i, at `k` along x or y.
    DEVICE TmaCoord corner(int i, int k) const {
        const int z = rows[i].z + depth.z;
        if (I == B && GATED) return {k, 0, rows[i].inner / 2, z};
        return is_k_major<I> ? TmaCoord{k, rows[i].inner, z, tap}
                             : TmaCoord{rows[i].inner, k, z, tap};
    }

    DEVICE OperandLoader(const Parameters &p, const Tile &tile) {
        const int batch = int(batch_offset<I>(p, tile.batch)), first = tile.first_row<I>();
        const int left = rows_of<I>(p, tile) - first;
        const int inside = loaded_rows(left < 0 ? 0 : left < TILE_ROWS<I> ? left : TILE_ROWS<I>);
        bytes = inside * ROW_BYTES;
        depth = coordinate<I>(p, p.matrices[I].columns, tile.k_begin / PACKED, int(p.k));
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const int row = box(i) * BOX_ROWS;
            rows[i] = coordinate<I>(p, p.matrices[I].rows, first + row, rows_of<I>(p, tile));
            rows[i].z += batch;
            maps[i] = row >= inside                      ? nullptr
                      : EXACT && inside - row < BOX_ROWS ? &edge_map(p)
                                                         : &p.maps[I];
        }
    }

    DEVICE void load(char *slab, u64 *full) const {
        if constexpr (I == A && GATHERS) return;
        // Ranks run down first. In a cluster of 2 by 2, ranks 0 and 2 share A, and 0 and 1 share B.
        constexpr u32 COLUMN = (1 << CLUSTER_M) - 1, ROW = ((1 << CLUSTER) - 1) / COLUMN;
        const u32 sharers =
            I == A ? ROW << rank() % CLUSTER_M : COLUMN << rank() / CLUSTER_M * CLUSTER_M;
        const u32 blocks = sharers << blockIdx.x / CLUSTER % CLUSTER_K * CLUSTER;
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            if (!maps[i]) continue;
            char *const to = slab + box(i) * BOX_ROWS * ROW_BYTES;
            const TmaCoord at = corner(i, depth.inner);
            if constexpr (SHARERS == 1)
                tma_load(to, *maps[i], at, full);
            else
                tma_load_multicast(to, *maps[i], at, full, blocks);
        }
    }

    // Where one row of tiles reads all of B, memory sets the pace. So the first slabs of a block's
    // first tile start towards the L2 cache while the kernel before drains.
    DEVICE void prefetch(const Parameters &p, const Tile &tile, int slabs) const {
        static_assert(EXACT, "k lies along x, and nowhere else");
        constexpr int STORED = ROW_BYTES / sizeof(Stored<I>);
        if (!maps[0] || ROUTED || p.m > TILE_M) return;
#pragma unroll 1
        for (int i = 0; i < slabs && i * STORED * PACKED < tile.k_end - tile.k_begin; i++)
            tma_prefetch(*maps[0], corner(0, depth.inner + i * STORED));
    }

    // A convolution's weight takes its place along k from the loader of the windows.
    template <class Other> DEVICE void follow(const Other &windows) {
        if constexpr (IM2COL != 0 && I == B) depth.inner = windows.channel, tap = windows.tap;
    }

    // To the slab at k. One level of storage tiles needs no division.
    DEVICE void advance(const Parameters &p, int k) {
        const Layout &layout = p.matrices[I].columns;
        depth.inner += ROW_BYTES / sizeof(Stored<I>);
        if (!is_nested<I> || layout.count == 0 || depth.inner < int(p.modes[layout.first].extent))
            return;
        depth = layout.count == 1 && k < int(p.k) ? Coordinate{0, depth.z + int(layout.stride)}
                                                  : coordinate<I>(p, layout, k, int(p.k));
    }
};
