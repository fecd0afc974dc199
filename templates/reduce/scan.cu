// A row group scans its row a chunk at a time, and reads and writes each element once. Along a row,
// a warp owns a run of the chunk, and its threads take that run's vectors in turn. With ACROSS, a
// thread owns a run alone, in each of WIDTH rows.
//
// A long row has a block for each chunk, which looks back for the total of the chunks before it.
#pragma slot constants

#include "device/lanes.cu"
#include "reduce/scan_terms.cu"

constexpr int ROWS = ACROSS ? WIDTH : 1;
typedef Vector<Partial, ROWS> Partials;

DEVICE Partials no_partials() { return splat<ROWS>(Partial::identity()); }
DEVICE Partials merge(Partials a, const Partials &b) {
#pragma unroll
    for (int r = 0; r < ROWS; r++) a.at[r] = merge(a.at[r], b.at[r]);
    return a;
}

#include "reduce/look_back.cu"

// Gives what comes before this lane's own, and adds all of theirs to `total`. The lanes of one row
// are `step` apart.
DEVICE Partial scan_before(Partial own, int lane, int width, Partial &total, int step = 1) {
    Partial before = total;
    if (width > step) {
#pragma unroll
        for (int apart = 1; apart < WARP_THREADS; apart *= 2) {
            if (apart >= width) break;
            if (apart < step) continue;
            const Partial other = from_lane(own, lane >= apart ? lane - apart : 0, width);
            if (lane >= apart) own = merge(other, own);
        }
        const Partial earlier = from_lane(own, lane >= step ? lane - step : 0, width);
        if (lane >= step) before = merge(before, earlier);
        own = from_lane(own, width - step + (lane & (step - 1)), width);
    }
    total = merge(total, own);
    return before;
}

// Blocks that look back across rows go in the order of memory: all rows' first chunks come first.
DEVICE Row row_of_block(const Parameters &p, Index block) {
    if constexpr (!ACROSS || !LOOKS_BACK) return Row(p, block);
    const Index strip = divmod(block, p.strips);
    return Row(p, strip * Index(p.groups.splits.value) + block);
}

struct Scanner {
    const Parameters &p;
    Row &row;
    const int width, lane, run; // a run's threads and this one's place; its run among the group's

    Partial in_run[UNROLL][WIDTH];    // results that leave out the runs before, in the scan's order
    Partials totals;                  // of the run
    Partials carried = no_partials(); // from the chunks before

    DEVICE Scanner(const Parameters &p, Row &row)
        : p(p), row(row), width(ACROSS                     ? 1
                                : row.group < WARP_THREADS ? row.group
                                                           : WARP_THREADS),
          lane(row.member & (width - 1)), run(ACROSS ? row.member : row.member / WARP_THREADS) {}

    DEVICE Position position(Index chunk, int u) const {
        const Index vector = chunk + (run * UNROLL + u) * width + lane;
        const bool inside = vector < row.vectors;
        return {row.head + (inside ? REVERSE ? row.vectors - 1 - vector : vector : 0) * Row::STEP,
                inside};
    }
    static DEVICE int lane_in_turn(int i) { return REVERSE && !ACROSS ? WIDTH - 1 - i : i; }

    // Asks for the inputs of a later chunk: this block's next, or that of a block that will soon
    // start. Blocks then wait for each other while memory is busy.
    DEVICE void prefetch(Index chunk) const {
        if (LOOKS_BACK && blockIdx.x + p.ahead >= gridDim.x) return;
        const Row later = LOOKS_BACK ? row_of_block(p, Index(blockIdx.x + p.ahead)) : row;
        chunk = LOOKS_BACK ? Index(later.split) * UNROLL * row.group : chunk + UNROLL * row.group;
        if (chunk >= row.vectors) return;
        for_each<0, INPUTS>([&](auto input) {
            constexpr int I = input.value;
#pragma unroll
            for (int u = 0; u < UNROLL && Tensor<I>::access == ACCESS_ROW; u++)
                prefetch_l2(data<I>(row.arguments) +
                            later.offset<I, WIDTH>(position(chunk, u).column, 0));
        });
    }

    // With RAGGED, the first run scans and writes the head or the tail, an element to a thread.
    DEVICE void scan_edge(bool is_head, Partial &total) const {
        const Index count = run > 0 ? 0 : is_head ? row.head : row.tail;
        const Index first = is_head ? 0 : row.head + row.vectors * WIDTH;
        const Index column = lane < count ? first + (REVERSE ? count - 1 - lane : lane) : row.head;
        Values<1> values;
        take_inputs<~0u>(row, column, values);
        const Partial term = lane < count ? as_partial<Partial>(mapped(values, 0, row.arguments))
                                          : Partial::identity();
        const Partial earlier = scan_before(term, lane, width, total);
        if (lane < count && !row.spare)
            row.put<OUT, 1>(column, {{as_output(EXCLUSIVE ? earlier : merge(earlier, term))}});
    }

    DEVICE void scan_run(Index chunk) {
        Values<WIDTH> values[UNROLL];
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            take_inputs<~0u, 1>(row, position(chunk, u).column, values[u]);
        end_loads();
        totals = no_partials();
        if constexpr (RAGGED)
            if (chunk == 0) scan_edge(!REVERSE, totals.at[0]);
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            Partial terms[WIDTH], before[ROWS];
#pragma unroll
            for (int i = 0; i < WIDTH; i++) {
                const Partial term =
                    as_partial<Partial>(mapped(values[u], lane_in_turn(i), row.arguments));
                terms[i] = position(chunk, u).inside ? term : Partial::identity();
                if (!ACROSS && i > 0) terms[i] = merge(terms[i - 1], terms[i]);
            }
#pragma unroll
            for (int r = 0; r < ROWS; r++)
                before[r] = scan_before(terms[ACROSS ? r : WIDTH - 1], lane, width, totals.at[r]);
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                in_run[u][i] = EXCLUSIVE && (ACROSS || i == 0)
                                   ? before[i % ROWS]
                                   : merge(before[i % ROWS], terms[i - (EXCLUSIVE && i > 0)]);
        }
    }

    // Turns `totals` into what comes before the run. Runs that share a warp are joined there first.
    DEVICE void join_runs() {
        const int side = ACROSS ? 1 << row.shift : WARP_THREADS;
        const int apart = side > WARP_THREADS ? side : WARP_THREADS;
        const int own = ACROSS ? threadIdx.x / apart : run;
        const int parts = ACROSS ? blockDim.x / apart : row.group / WARP_THREADS;
        Partials all = no_partials(), earlier;
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            earlier.at[r] = scan_before(totals.at[r], threadIdx.x % WARP_THREADS, WARP_THREADS,
                                        all.at[r], side);
        if (parts > 1) {
            Partials *const slots = (Partials *)shared_memory(), in_parts = no_partials();
            __syncthreads();
            slots[threadIdx.x] = all;
            __syncthreads();
            all = no_partials();
#pragma unroll 4
            for (int other = 0; other < parts; other++) {
                if (other == own) in_parts = all;
                all = merge(all,
                            slots[(ACROSS ? threadIdx.x & (side - 1) : threadIdx.x - row.member) +
                                  other * apart]);
            }
            earlier = merge(in_parts, earlier);
        }
        if constexpr (LOOKS_BACK) {
            publish(p, row, all);
            carried = look_back(p, row);
        }
        totals = merge(carried, earlier);
        carried = merge(carried, all);
    }

    DEVICE void write(Index chunk) const {
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            Vector<Stored<OUT>, WIDTH> results;
#pragma unroll
            for (int i = 0; i < WIDTH; i++)
                results.at[lane_in_turn(i)] = as_output(merge(totals.at[i % ROWS], in_run[u][i]));
            const Position at = position(chunk, u);
            if (at.inside && !row.spare) row.put<OUT>(at.column, results);
        }
    }
};

KERNEL(THREADS, BLOCKS) reduce_scan(const __grid_constant__ Parameters p) {
    Row row = row_of_block(p, Index(blockIdx.x));
    Scanner scanner(p, row);
    // A ragged row may have one vector fewer, but takes as many turns as those beside it.
    const Index span = UNROLL * row.group, vectors = Index(p.length) / Row::STEP;
    pdl_sync();
#pragma unroll 1
    for (Index chunk = row.split * span; chunk < vectors; chunk += row.splits * span) {
        scanner.prefetch(chunk);
        scanner.scan_run(chunk);
        scanner.join_runs();
        scanner.write(chunk);
        if (LOOKS_BACK) break;
    }
    if constexpr (RAGGED)
        if (row.split == row.splits - 1) scanner.scan_edge(REVERSE, scanner.carried.at[0]);
}
