// Hopper. The grid stays resident and takes tile after tile. One thread has the copy engine fill a
// ring of stages, running ahead into the next tile, and GROUPS warpgroups multiply 64 or 128 rows
// each. A cluster takes STACKED by ABREAST tiles, and blocks that need the same rows share their
// loading.
#pragma slot constants

#include "device/hopper.cu"
#include "matmul/epilogue.cu"
#include "matmul/pieces.cu"

// Axes x and y of a map lie within an innermost tile, or the whole matrix if it has none. Axis z
// leads to that tile, and the tensor's Matrix gives its coordinate in place of an offset.
struct Parameters {
    TensorMap maps[2], edge_maps[2], out_map;
    Problem problem;
};

constexpr int CLUSTER = STACKED * ABREAST;
constexpr int GROUPS = THREADS / 128 - 1, PARTS = TILE_M / 64 / GROUPS;
constexpr int REGISTERS = GROUPS == 3 ? 160 : 232; // the most that a multiplying thread gets
constexpr int LINE = LINE_BYTES / sizeof(Element), SLABS = TILE_K / LINE;

struct Slab {
    char a[TILE_M / 64][BOX_BYTES], b[TILE_N * LINE_BYTES];
};

struct Shared {
    Slab stages[STAGES][SLABS];
    char pieces[4 * GROUPS * BUFFERS][PIECE_BYTES];
    u64 full[STAGES], empty[STAGES];
};

struct Coordinate {
    int inner, z;
};

template <int I>
DEVICE Coordinate coordinate(const Problem &p, const Map &map, int index, int limit) {
    if (!is_nested<I> || map.count == 0) return {index, 0};
    if (index >= limit) return {int(p.digits[map.first].extent), 0}; // outside the map
    return {int(u32(index) % u32(p.digits[map.first].extent)), int(nested_offset(p, map, index))};
}

// Loads one operand's slabs. Rows past the edge are left out, since the copy engine fills in zeros
// more slowly than it loads, and nothing that they give is stored.
template <int I> struct Feeder {
    static constexpr bool EXACT = runs_along_k<I> && !is_nested<I>; // the last box is cut to fit
    static constexpr int SHARERS = I == A ? ABREAST : STACKED;
    static constexpr int BOX_ROWS = EXACT ? TILE_ROWS<I> / SHARERS : 64;
    static constexpr int BOXES = TILE_ROWS<I> / BOX_ROWS, OWN = (BOXES + SHARERS - 1) / SHARERS;

    const TensorMap *maps[OWN]; // null for a box that is left out
    Coordinate rows[OWN], depth;
    int bytes; // of a slab, from all who share it

    static DEVICE int rank() { return blockIdx.x % CLUSTER; }
    static DEVICE int box(int i) {
        return i * SHARERS + (I == A ? rank() / STACKED : rank() % STACKED);
    }

    DEVICE Feeder(const Parameters &all, const Tile &tile) {
        const Problem &p = all.problem;
        const int batch = int(batch_offset<I>(p, tile.batch)), first = tile.first_row<I>();
        const int left = rows_of<I>(p) - first;
        const int inside = left < 0 ? 0 : left < TILE_ROWS<I> ? left : TILE_ROWS<I>;
        bytes = (EXACT ? inside : (inside + 63) / 64 * 64) * LINE_BYTES;
        depth = coordinate<I>(p, p.matrices[I].columns, tile.k_begin, int(p.k));
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            const int row = box(i) * BOX_ROWS;
            rows[i] = coordinate<I>(p, p.matrices[I].rows, first + row, rows_of<I>(p));
            rows[i].z += batch;
            maps[i] = row >= inside                      ? nullptr
                      : EXACT && inside - row < BOX_ROWS ? &all.edge_maps[I]
                                                         : &all.maps[I];
        }
    }

    DEVICE void load(char *slab, u64 *full) const {
        const u32 blocks =
            I == A ? (1 | 1 << STACKED) << rank() % STACKED : 3 << rank() / STACKED * STACKED;
#pragma unroll
        for (int i = 0; i < OWN; i++) {
            if (!maps[i]) continue;
            char *const to = slab + box(i) * BOX_ROWS * LINE_BYTES;
            const int z = rows[i].z + depth.z;
            const Corner at = runs_along_k<I> ? Corner{depth.inner, rows[i].inner, z, 0}
                                              : Corner{rows[i].inner, depth.inner, z, 0};
            if constexpr (SHARERS == 1)
                box_load(to, *maps[i], at, full);
            else
                box_multicast(to, *maps[i], at, full, blocks);
        }
    }

    // To the slab at k. One level of tiles needs no division.
    DEVICE void advance(const Problem &p, int k) {
        const Map &map = p.matrices[I].columns;
        depth.inner += LINE;
        if (!is_nested<I> || map.count == 0 || depth.inner < int(p.digits[map.first].extent))
            return;
        depth = map.count == 1 && k < int(p.k) ? Coordinate{0, depth.z + int(map.stride)}
                                               : coordinate<I>(p, map, k, int(p.k));
    }
};

template <class Body> DEVICE void for_tiles(const Problem &p, const Body &body) {
#pragma unroll 1
    for (int index = blockIdx.x / CLUSTER; index < int(p.tiles.count); index += gridDim.x / CLUSTER)
        body(tile_at<STACKED, ABREAST>(p, index, blockIdx.x % CLUSTER));
}

DEVICE void produce(const Parameters &all, Shared &shared) {
    Ring<STAGES> ring;
    for_tiles(all.problem, [&](const Tile &tile) {
        Feeder<A> a(all, tile);
        Feeder<B> b(all, tile);
        await_earlier_kernels();
#pragma unroll 1
        for (int k = tile.k_begin; k < tile.k_end; k += TILE_K, ring.advance()) {
            u64 *const full = &shared.full[ring.stage];
            barrier_wait(&shared.empty[ring.stage], ring.parity ^ 1);
            barrier_expect(full, SLABS * (a.bytes + b.bytes));
#pragma unroll
            for (int s = 0; s < SLABS; s++) {
                b.load(shared.stages[ring.stage][s].b, full);
                a.load(shared.stages[ring.stage][s].a[0], full);
                a.advance(all.problem, k + (s + 1) * LINE);
                b.advance(all.problem, k + (s + 1) * LINE);
            }
        }
    });
    // The block stays until every release has landed: one that finds it gone is a fault.
    for (int stage = 0; CLUSTER > 1 && stage < STAGES; stage++, ring.advance())
        barrier_wait(&shared.empty[ring.stage], ring.parity ^ 1);
}

// Each warp tells every block that fills the stage.
DEVICE void release(u64 *empty) {
    const int lane = threadIdx.x % 32;
    if (CLUSTER == 1 && lane == 0) barrier_arrive(empty);
    if (CLUSTER > 1 && lane < CLUSTER) barrier_arrive_in(empty, lane);
}

DEVICE void multiply(Shared &shared, Ring<STAGES> &ring, const Tile &tile, int group,
                     f32 (&sums)[PARTS][TILE_N / 2]) {
    u64 *previous = nullptr;
#pragma unroll 1
    for (int k = tile.k_begin; k < tile.k_end; k += TILE_K, ring.advance()) {
        const Slab &first = shared.stages[ring.stage][0];
        const u64 a = describe(first.a[group * PARTS]), b = describe(first.b);
        barrier_wait(&shared.full[ring.stage], ring.parity);
        products_begin();
#pragma unroll
        for (int step = 0; step < 4 * SLABS; step++) {
            const u64 slab = step / 4 * sizeof(Slab) / 16;
#pragma unroll
            for (int part = 0; part < PARTS; part++)
                Product<TILE_N, Element, A_ALONG_K, B_ALONG_K>::start(
                    sums[part], a + slab + part * BOX_BYTES / 16 + step % 4 * NEXT_STEP<A_ALONG_K>,
                    b + slab + step % 4 * NEXT_STEP<B_ALONG_K>, step > 0 || k > tile.k_begin);
        }
        products_commit();
        products_wait<1>();
        if (k > tile.k_begin) release(previous);
        previous = &shared.empty[ring.stage];
    }
    products_wait<0>();
#pragma unroll
    for (int part = 0; part < PARTS; part++) pin(sums[part]);
    release(previous);
}

// A warp's 16 rows leave through shared memory, a line's width at a time. The last piece may
// overlap the one before, and write the same values again.
DEVICE void store_rows(const Parameters &all, const Tile &tile, int row, const f32 *sums,
                       char (*pieces)[PIECE_BYTES], int &turn) {
    const Problem &p = all.problem;
    const int lane = threadIdx.x % 32;
    const Offsets batch = batch_offsets(p, tile.batch);
    const Offsets rows[] = {row_offsets(p, batch, row + lane / 4),
                            row_offsets(p, batch, row + lane / 4 + 8)};
    const Coordinate down = coordinate<OUT>(p, p.matrices[OUT].rows, row, int(p.m));
    const bool shifts =
        !is_nested<OUT> && p.matrices[OUT].columns.stride == 1 && tile.column + TILE_N <= int(p.n);
    constexpr bool CARRIES = REGISTERS - PARTS * TILE_N / 2 >= 96; // with fewer, some would spill
    Bits<16> carried[4];
#pragma unroll
    for (int next = 0; next < TILE_N; next += PIECE_COLUMNS) {
        const int first = next + PIECE_COLUMNS > TILE_N ? TILE_N - PIECE_COLUMNS : next;
        const int column = tile.column + first;
        if (column >= int(p.n)) break;
        Values<2> values[PIECE_COLUMNS / 4];
#pragma unroll
        for (int i = 0; i < PIECE_COLUMNS / 4; i++)
            take_inputs(p, rows[i % 2], column + i / 2 * 8 + lane % 4 * 2, values[i]);
        char *const piece = pieces[turn++ % BUFFERS];
        if (MAPPED_OUT && lane == 0) box_store_wait<(BUFFERS > 0 ? BUFFERS - 1 : 0)>();
        __syncwarp();
#pragma unroll
        for (int i = 0; i < PIECE_COLUMNS / 4; i++)
            *(Vector<Stored<OUT>, 2> *)place_in(piece, lane / 4 + i % 2 * 8,
                                                i / 2 * 8 + lane % 4 * 2) =
                finish(p, values[i], sums + first / 2 + 2 * i);
        if (MAPPED_OUT) publish_shared();
        __syncwarp();
        if constexpr (MAPPED_OUT) {
            const Coordinate across = coordinate<OUT>(p, p.matrices[OUT].columns, column, int(p.n));
            const Corner at = {across.inner, down.inner, int(batch.of[OUT]) + down.z + across.z, 0};
            if (lane == 0) box_store(all.out_map, at, piece);
        } else if (shifts) {
            const bool follows = CARRIES && next > 0 && first == next;
            const bool followed = CARRIES && next + 2 * PIECE_COLUMNS <= TILE_N;
            shift_out(p, batch.of[OUT], row, column, piece, carried, !follows, !followed);
        } else {
            copy_out(p, batch.of[OUT], row, column, piece);
        }
    }
}

DEVICE void park_rows(const Problem &p, const Tile &tile, int row, const f32 *sums) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int half = 0; half < 2; half++)
        deliver<2, TILE_N / 8, 8, true>(p, tile, Offsets{}, row + lane / 4 + 8 * half,
                                        tile.column + lane % 4 * 2,
                                        [&](int i) { return sums + 4 * i + 2 * half; });
}

DEVICE void consume(const Parameters &all, Shared &shared, int warp) {
    Ring<STAGES> ring;
    int turn = 0;
    await_earlier_kernels();
    for_tiles(all.problem, [&](const Tile &tile) {
        f32 sums[PARTS][TILE_N / 2];
        multiply(shared, ring, tile, warp / 4, sums);
#pragma unroll
        for (int part = 0; part < PARTS; part++) {
            const int row = tile.row + (warp / 4 * PARTS + part) * 64 + warp % 4 * 16;
            if constexpr (SPLIT)
                park_rows(all.problem, tile, row, sums[part]);
            else if (row < int(all.problem.m))
                store_rows(all, tile, row, sums[part], shared.pieces + warp * BUFFERS, turn);
        }
    });
    if (MAPPED_OUT && threadIdx.x % 32 == 0) box_store_wait<0>();
}

HOLDING_KERNEL(THREADS) matmul_wgmma(const __grid_constant__ Parameters p) {
    // The loading warpgroup's registers go to the others, where those would run short.
    constexpr bool LENDS = GROUPS == 3 || (GROUPS == 2 && PARTS * TILE_N > 128);
    Shared &shared = *(Shared *)shared_memory();
    const int warp = uniform(threadIdx.x / 32);
    if (threadIdx.x < STAGES) {
        barrier_start(&shared.full[threadIdx.x], 1);
        barrier_start(&shared.empty[threadIdx.x], 4 * GROUPS * CLUSTER);
    }
    if (threadIdx.x == 32) {
        prefetch_map(p.maps[A]);
        prefetch_map(p.maps[B]);
        if (MAPPED_OUT) prefetch_map(p.out_map);
    }
    meet<CLUSTER>();

    if (warp >= 4 * GROUPS) {
        if constexpr (LENDS) give_up_registers<GROUPS == 3 ? 32 : 40>();
        if (threadIdx.x == 128 * GROUPS) produce(p, shared);
    } else {
        if constexpr (LENDS) take_registers<REGISTERS>();
        consume(p, shared, warp);
    }
}
