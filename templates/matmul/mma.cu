// Tensor cores from sm_80 on. A block owns a tile, and a warp WARP_M by WARP_N of it. Copies run
// STAGES - 1 k-blocks ahead, and a warp reads each step's fragments during the step before.
//
// With WIDENED, f32 factors become f64 on their way to the tensor cores. Each product is then
// exact, and a sum is rounded to f32 only at the end.
#pragma slot constants

#include "device/mma.cu"
#include "matmul/epilogue.cu"
#include "matmul/window.cu"

static_assert(same<Stored<A>, Stored<B>>, "mma_sync takes factors of one type");
typedef Stored<A> Element;
typedef Either<WIDENED, f64, Accum> Sum;

constexpr int CHUNK = VECTOR_BYTES / sizeof(Element),
              LINE = LINE_BYTES / sizeof(Element); // elements
constexpr int SLABS = TILE_K / LINE, STEPS = 4 * SLABS;
constexpr int SLAB_BYTES = (TILE_M + TILE_N) * LINE_BYTES, STAGE_BYTES = SLABS * SLAB_BYTES;
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES, "the host gives other shared memory");

template <int I> constexpr int PLACE = I == A ? 0 : int(TILE_M) * LINE_BYTES; // in a slab

// A thread copies one chunk of every (THREADS / 8)th line. What lies past an edge becomes zeros.
template <int I> struct AsyncLoader {
    static constexpr bool K_MAJOR = is_k_major<I>;
    static constexpr int APART = THREADS / 8, PASSES = TILE_ROWS<I> / APART;
    static constexpr int ROWS_APART = K_MAJOR ? APART : LINE, ROWS = TILE_ROWS<I> / ROWS_APART;
    static constexpr bool EVENLY_APART = !is_nested<I> && !(I == A && GATHERS);
    static constexpr int HALVES = I == B ? SUMS_AN_OUTPUT : 1; // a thread's rows all lie in one

    const Element *sources[EVENLY_APART ? 1 : ROWS];
    Index rows_left;

    DEVICE AsyncLoader(const Parameters &p, const Tile &tile) {
        const Element *matrix = data<I>(p.arguments) + batch_offset<I>(p, tile.batch);
        const Index own =
            tile.first_row<I>() + Index(K_MAJOR ? threadIdx.x / 8 : threadIdx.x % 8 * CHUNK);
        rows_left = rows_of<I>(p, tile) - own;
#pragma unroll
        for (int r = 0; r < (EVENLY_APART ? 1 : ROWS); r++) {
            const bool inside = !is_permuted<I> || r * ROWS_APART < rows_left;
            sources[r] =
                matrix + row_offset<I>(p, stored_row<I>(p, inside ? own + r * ROWS_APART : 0));
        }
    }

    DEVICE void copy(const Parameters &p, char *stage, Index first, Index end) const {
        const int chunk = threadIdx.x % 8, own_line = threadIdx.x / 8;
        const i64 apart = ROWS_APART / HALVES * (K_MAJOR ? p.matrices[I].rows.stride : 1);
        const Index own_k = first + (K_MAJOR ? chunk * CHUNK : own_line);
        const Element *const plain = sources[0] + column_offset<I, K_MAJOR>(p, own_k);
        stage += PLACE<I> + swizzled(own_line, chunk);
#pragma unroll
        for (int turn = 0; turn < SLABS * PASSES; turn++) {
            const int slab = turn / PASSES, line = turn % PASSES * APART, r = line / ROWS_APART;
            const int deeper = slab * LINE + (K_MAJOR ? 0 : line % LINE);
            const Element *from = plain + r * apart + column_offset<I, K_MAJOR>(p, deeper);
            if constexpr (!EVENLY_APART)
                from = sources[r] + column_offset<I, K_MAJOR>(p, own_k + deeper);
            cp_async(stage + slab * SLAB_BYTES + line * LINE_BYTES, from,
                     deeper < end - own_k && r * ROWS_APART < rows_left);
        }
    }
};

// The same for a convolution's A, where padding becomes zeros too.
template <int I> struct WindowLoader {
    static constexpr int APART = THREADS / 8, PASSES = TILE_M / APART;

    const Element *x;
    int starts[PASSES]; // in vectors
    u32 places[PASSES];

    DEVICE WindowLoader(const Parameters &p, const Tile &tile)
        : x(data<I>(p.arguments) + batch_offset<I>(p, tile.batch)) {
#pragma unroll
        for (int r = 0; r < PASSES; r++) {
            const WindowPoint row = window_row<I>(p, tile, tile.row + threadIdx.x / 8 + r * APART);
            starts[r] = int(row.offset / CHUNK), places[r] = row.place;
        }
    }

    DEVICE void copy(const Parameters &p, char *stage, Index first, Index end) const {
        stage += swizzled(threadIdx.x / 8, threadIdx.x % 8);
#pragma unroll
        for (int slab = 0; slab < SLABS; slab++) {
            const int k = first + slab * LINE + threadIdx.x % 8 * CHUNK;
            const WindowPoint tap = window_tap<I>(p, k);
#pragma unroll
            for (int r = 0; r < PASSES; r++)
                cp_async(stage + slab * SLAB_BYTES + r * APART * LINE_BYTES,
                         x + tap.offset + i64(starts[r]) * CHUNK,
                         k < end && is_inside<I>(p, places[r] + tap.place));
        }
    }
};

// For an f32 factor with no aligned vectors, windows included. A thread copies every eighth word of
// its lines, which are K-major.
template <int I> struct WordLoader {
    static constexpr int APART = THREADS / 8, PASSES = TILE_ROWS<I> / APART;

    const Element *rows[PASSES];
    u32 places[is_windowed<I> ? PASSES : 1];

    // Rows past the edge repeat the first; nothing that they give is stored.
    DEVICE WordLoader(const Parameters &p, const Tile &tile) {
        const Element *matrix = data<I>(p.arguments) + batch_offset<I>(p, tile.batch);
#pragma unroll
        for (int r = 0; r < PASSES; r++) {
            const Index first = tile.first_row<I>(), own = first + threadIdx.x / 8 + r * APART;
            if constexpr (is_windowed<I>) {
                const WindowPoint start = window_row<I>(p, tile, own);
                rows[r] = matrix + start.offset, places[r] = start.place;
            } else {
                const Index inside = own < rows_of<I>(p, tile) ? own : first;
                rows[r] = matrix + row_offset<I>(p, stored_row<I>(p, inside));
            }
        }
    }

    DEVICE void copy(const Parameters &p, char *stage, Index first, Index end) const {
        if (first >= end) return;
#pragma unroll
        for (int eighth = 0; eighth < TILE_K; eighth += 8) {
            const int deeper = eighth + threadIdx.x % 8, k = first + deeper;
            char *const to = stage + eighth / LINE * SLAB_BYTES + PLACE<I> +
                             swizzled(threadIdx.x / 8, deeper % LINE / CHUNK) +
                             deeper % CHUNK * sizeof(Element);
            WindowPoint tap = {};
            if constexpr (is_windowed<I>)
                tap = window_tap<I>(p, k);
            else
                tap.offset = column_offset<I>(p, k);
#pragma unroll
            for (int r = 0; r < PASSES; r++) {
                bool inside = k < end;
                if constexpr (is_windowed<I>) inside &= is_inside<I>(p, places[r] + tap.place);
                cp_async_word(to + r * APART * LINE_BYTES, rows[r] + tap.offset, inside ? 4 : 0);
            }
        }
    }
};

template <int I> constexpr bool is_in_words = IN_WORDS >> I & 1;
template <int I>
using Loader =
    Either<is_in_words<I>, WordLoader<I>, Either<is_windowed<I>, WindowLoader<I>, AsyncLoader<I>>>;

struct Fragments {
    Fragment a[WARP_M / 16], b[WARP_N / 16];
};

template <int I, int COUNT>
DEVICE void load_fragments(Fragment (&to)[COUNT], const char *stage, int row, int step) {
    constexpr bool K_MAJOR = is_k_major<I> || is_in_words<I>;
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
        const char *const lines = stage + step / 4 * SLAB_BYTES + PLACE<I>;
        if constexpr (same<Element, f64>)
            to[i] = load_f64_fragment(lines, row + 16 * i, step % 4);
        else if constexpr (same<Element, f32> && !K_MAJOR)
            to[i] = load_transposed_f32_fragment<I == B>(lines, row + 16 * i, step % 4);
        else
            to[i] = load_fragment<I == B, K_MAJOR>(lines, row + 16 * i, step % 4);
        if constexpr (same<Element, f32> && !WIDENED)
#pragma unroll
            for (u32 &word : to[i].at) word = round_to_tf32(word);
    }
}

template <class T>
DEVICE void multiply(const Fragments &from, T (&accum)[WARP_M / 16][WARP_N / 8][4]) {
#pragma unroll
    for (int i = 0; i < WARP_M / 16; i++)
#pragma unroll
        for (int j = 0; j < WARP_N / 8; j++) {
            const u32 *const b = from.b[j / 2].at + j % 2 * 2;
            if constexpr (WIDENED)
                mma_sync_widened(accum[i][j], from.a[i], b[0], b[1]);
            else
                mma_sync<Element>(accum[i][j], from.a[i], b[0], b[1]);
        }
}

KERNEL(THREADS, 1) matmul_mma(const __grid_constant__ Parameters p) {
    if (is_spare(p, blockIdx.x)) return;
    const Tile tile = tile_at(p, blockIdx.x);
    const int warp = threadIdx.x / WARP_THREADS, lane = threadIdx.x % WARP_THREADS;
    const int row = warp % (TILE_M / WARP_M) * WARP_M, column = warp / (TILE_M / WARP_M) * WARP_N;
    const Loader<A> a(p, tile);
    const Loader<B> b(p, tile);
    char *const stages = shared_memory();
    pdl_wait();
    // Blocks that start early take whichever SMs have room, so some SMs get more than their share.
    // With a long k on the f64 tensor cores, that costs more than a later start.
    if (!WIDENED || SPLIT || p.k < WIDENED_LONG_K) pdl_launch_dependents();

#pragma unroll
    for (int s = 0; s < STAGES - 1; s++) {
        a.copy(p, stages + s * STAGE_BYTES, tile.k_begin + s * TILE_K, tile.k_end);
        b.copy(p, stages + s * STAGE_BYTES, tile.k_begin + s * TILE_K, tile.k_end);
        cp_async_commit();
    }
    cp_async_wait<STAGES - 2>();
    __syncthreads();

    Sum accum[WARP_M / 16][WARP_N / 8][4] = {};
    Fragments fragments[2];
    int reading = 0, writing = (STAGES - 1) * STAGE_BYTES;
    load_fragments<A>(fragments[0].a, stages, row, 0);
    load_fragments<B>(fragments[0].b, stages, column, 0);
#pragma unroll 1
    for (Index k = tile.k_begin; k < tile.k_end; k += TILE_K) {
#pragma unroll
        for (int step = 0; step < STEPS; step++) {
            if (step == STEPS - 1) {
                cp_async_commit();
                cp_async_wait<STAGES - 2>();
                __syncthreads();
                writing = reading;
                reading = reading == (STAGES - 1) * STAGE_BYTES ? 0 : reading + STAGE_BYTES;
            }
            Fragments &next = fragments[(step + 1) % 2];
            load_fragments<A>(next.a, stages + reading, row, (step + 1) % STEPS);
            load_fragments<B>(next.b, stages + reading, column, (step + 1) % STEPS);
            if (step == 0) a.copy(p, stages + writing, k + (STAGES - 1) * TILE_K, tile.k_end);
            if (step == 1) b.copy(p, stages + writing, k + (STAGES - 1) * TILE_K, tile.k_end);
            multiply(fragments[step % 2], accum);
        }
    }
    cp_async_wait<0>();

    const Offsets batch = batch_offsets(p, tile.batch);
#pragma unroll
    for (int i = 0; i < WARP_M / 8; i++) {
        Accum sums[WARP_N / 4];
#pragma unroll
        for (int e = 0; e < WARP_N / 4; e++)
            sums[e] = Accum(accum[i / 2][e / 2][i % 2 * 2 + e % 2]);
        deliver<2, WARP_N / 8, 8>(p, tile, batch, tile.row + row + 8 * i + lane / 4,
                                  tile.column + column + lane % 4 * 2,
                                  [&](int j) { return sums + 2 * j; });
    }
}
