// Lists the rows of tiles of a routed product, sorts its rows by expert, and writes zeros to the
// rows of the output that belong to no group.
//
// A thread owns one group of each THREADS. Every block reads all of the routing, so that none waits
// for another, and writes only its own share of the results. The rows of one expert come in any
// order, which changes no result.
#pragma slot constants

#include "device/atomic.cu"
#include "device/fault.cu"
#include "device/lanes.cu"
#include "matmul/problem.cu"

constexpr int WARPS = THREADS / WARP_THREADS;

struct Totals {
    i32 rows, tiles;
};

struct Shared {
    u32 counts[THREADS]; // of each group's rows
    u32 places[THREADS]; // of those before this block's own; then where its next one goes
    Totals of_warps[WARPS];
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the host gives other shared memory");

DEVICE i64 routing_at(const Parameters &p, i64 index) {
    return load_id<ROUTING>(p, row_offset<ROUTING>(p, index), GATHERS && p.wide_ids);
}

template <int WIDTH> DEVICE void zero_lanes(const Parameters &p, Stored<OUT> *out) {
#pragma unroll 1
    for (i64 column = threadIdx.x % WARP_THREADS * WIDTH; column < out_columns(p);
         column += WARP_THREADS * WIDTH)
        store(out + column * p.matrices[OUT].columns.stride, Vector<Stored<OUT>, WIDTH>{});
}

// The whole warp calls it.
DEVICE void zero_row(const Parameters &p, i64 row) {
    Stored<OUT> *const out = data<OUT>(p.arguments) + row_offset<OUT>(p, row);
    p.out_in_vectors ? zero_lanes<VECTOR_BYTES / sizeof(Stored<OUT>)>(p, out)
                     : zero_lanes<1>(p, out);
}

// Gives `all` plus what the threads before this one have, and adds what every thread has to `all`.
DEVICE Totals scan_block(Shared &shared, Totals own, Totals &all) {
    const int lane = threadIdx.x % WARP_THREADS, warp = threadIdx.x / WARP_THREADS;
    const Totals sum = scan_lanes(own, [](Totals a, Totals b) {
        return Totals{a.rows + b.rows, a.tiles + b.tiles};
    });
    if (lane == WARP_THREADS - 1) shared.of_warps[warp] = sum;
    __syncthreads();
    Totals before = {sum.rows - own.rows, sum.tiles - own.tiles};
#pragma unroll
    for (int w = 0; w < WARPS; w++) {
        if (w == warp) before.rows += all.rows, before.tiles += all.tiles;
        all.rows += shared.of_warps[w].rows, all.tiles += shared.of_warps[w].tiles;
    }
    return before;
}

// Lists the tiles of this thread's group, which has so many rows and follows `all`. Gives its first
// row.
DEVICE int list_tiles(const Parameters &p, Shared &shared, i64 group, int rows, Totals &all) {
    const int raster_tiles = RASTER_ROWS / p.height, raster_rows = raster_tiles * p.height;
    const int tiles = (rows + p.height - 1) / p.height;
    const Totals first = scan_block(shared, {rows, tiles}, all);
#pragma unroll 1
    for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
        const int before = tile / raster_tiles * raster_tiles, begin = before * p.height;
        const int end = rows - begin < raster_rows ? rows : begin + raster_rows;
        const RoutedRows entry = {int(group), first.rows + begin, first.rows + end,
                                  first.tiles + before};
        store((i32 *)(p.routes->list + first.tiles + tile), bit_cast<Vector<i32, 4>>(entry));
    }
    return first.rows;
}

// Bad starts could give one row to several groups. No row then belongs to any.
DEVICE int route_by_starts(const Parameters &p, Shared &shared) {
    bool bad = false;
#pragma unroll 1
    for (i64 g = threadIdx.x; g <= p.groups; g += THREADS) {
        const i64 start = routing_at(p, g), before = routing_at(p, g > 0 ? g - 1 : 0);
        if (start >= 0 && start >= before && start <= p.m) continue;
        if (blockIdx.x == 0) report_fault(p, FAULT_START, start, p.m);
        bad = true;
    }
    bad = __syncthreads_or(bad);
    const int first_row = bad ? 0 : int(routing_at(p, 0));
    Totals all = {first_row, 0};
#pragma unroll 1
    for (i64 g = threadIdx.x; !bad && g - threadIdx.x < p.groups; g += THREADS) {
        list_tiles(p, shared, g, g < p.groups ? int(routing_at(p, g + 1) - routing_at(p, g)) : 0,
                   all);
        __syncthreads();
    }
    const int grouped = all.rows - first_row;
#pragma unroll 1
    for (i64 i = blockIdx.x * WARPS + threadIdx.x / WARP_THREADS; i < p.m - grouped;
         i += gridDim.x * WARPS)
        zero_row(p, i < first_row ? i : i + grouped);
    return all.tiles;
}

// Counts the rows of the experts from `first` on: all of them, and those before row `begin`.
DEVICE void count_rows(const Parameters &p, Shared &shared, i64 first, int begin) {
    constexpr int UNROLL = 8;
    shared.counts[threadIdx.x] = shared.places[threadIdx.x] = 0;
    __syncthreads();
#pragma unroll 1
    for (int row = threadIdx.x; row < int(p.m); row += UNROLL * THREADS) {
        i64 ids[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            ids[u] = row + u * THREADS < int(p.m) ? routing_at(p, row + u * THREADS) : -1;
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            if (u64(ids[u]) - first < THREADS && ids[u] < p.groups)
                atomic_add_shared((row + u * THREADS < begin ? shared.places : shared.counts) +
                                      (ids[u] - first),
                                  1u);
    }
    __syncthreads();
    shared.counts[threadIdx.x] += shared.places[threadIdx.x];
}

// A block owns a run of the rows.
DEVICE int route_by_ids(const Parameters &p, Shared &shared) {
    const int share = (int(p.m) - 1) / gridDim.x + 1, begin = blockIdx.x * share;
    const int end = int(p.m) - begin < share ? int(p.m) : begin + share;
    Totals all = {};
#pragma unroll 1
    for (i64 first = 0; first < p.groups; first += THREADS) {
        count_rows(p, shared, first, begin);
        shared.places[threadIdx.x] +=
            list_tiles(p, shared, first + threadIdx.x, shared.counts[threadIdx.x], all);
        __syncthreads();
#pragma unroll 1
        for (int row = begin + threadIdx.x; row < end; row += THREADS) {
            const i64 id = routing_at(p, row);
            if (u64(id) - first < THREADS && id < p.groups)
                store_one(p.order + atomic_add_shared(shared.places + (id - first), 1u), row);
        }
        __syncthreads();
    }
#pragma unroll 1
    for (int row = begin + threadIdx.x / WARP_THREADS; row < end && all.rows < int(p.m);
         row += WARPS) {
        const i64 id = routing_at(p, row);
        if (id >= 0 && id < p.groups) continue;
        if (id != -1 && threadIdx.x % WARP_THREADS == 0)
            report_fault(p, FAULT_EXPERT, id, p.groups);
        zero_row(p, row);
    }
    return all.tiles;
}

KERNEL(THREADS, 1) matmul_route(const __grid_constant__ Parameters p) {
    Shared &shared = *(Shared *)shared_memory();
    pdl_sync();
    const int count = GATHERS ? route_by_ids(p, shared) : route_by_starts(p, shared);
    if (blockIdx.x == 0 && threadIdx.x == 0) store((i32 *)p.routes, Vector<i32, 2>{{count, 0}});
}
