// For few rows of A, where the time goes into reading B once. A block owns TILE_N rows of B, and
// its warps share k among them. Operands go straight from global memory to the multipliers: the
// order of k within a product does not matter, so each lane's 16 bytes serve as they lie. With
// EARLY, B is constant, and its first k-block loads while the kernel before still runs.
#pragma slot constants

#include "device/mma.cu"
#include "matmul/epilogue.cu"
#include "matmul/norm.cu"

static_assert(same<Stored<A>, Stored<B>>, "the factors have one type");
typedef Stored<A> Element;

constexpr int WARPS = FEW_ROWS_WARPS, CHUNK = VECTOR_BYTES / sizeof(Element);
constexpr int LOAD_K = 4 * CHUNK; // the k that one load of a warp covers
constexpr int UNROLL = TILE_K / (WARPS * LOAD_K);

typedef Accum WarpSums[TILE_M][TILE_N + FEW_ROWS_PADDING];
static_assert(WARPS * (sizeof(WarpSums) + sizeof(Accum)) == SHARED_BYTES,
              "the host gives other shared memory");

// A lane reads every eighth row.
template <int I> struct Reader {
    static constexpr int COUNT = TILE_ROWS<I> / 8;
    const Element *rows[COUNT];
    Fragment held[UNROLL][COUNT];

    DEVICE Reader(const Parameters &p, const Tile &tile) {
        const Element *matrix = data<I>(p.arguments) + batch_offset<I>(p, tile.batch);
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const Index first = tile.first_row<I>(),
                        own = first + 8 * i + threadIdx.x % WARP_THREADS / 4;
            rows[i] = matrix +
                      row_offset<I>(p, stored_row<I>(p, own < rows_of<I>(p, tile) ? own : first));
        }
    }

    DEVICE void fetch(const Parameters &p, Index k, Index end) {
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            const i64 offset = column_offset<I, true>(p, k + u * LOAD_K < end ? k + u * LOAD_K : 0);
#pragma unroll
            for (int i = 0; i < COUNT; i++)
                held[u][i] =
                    I == B ? load_streamed(rows[i] + offset) : load_bits<16>(rows[i] + offset);
        }
    }
};

// With NORM, each block works out the norms of its rows, and a lane applies one to what it loads.
struct Normalizer {
    typedef RowNorms<CHUNK> Norms;
    static_assert(!NORM || TILE_M <= WARPS, "each row has a warp");
    real factor;

    DEVICE Normalizer(const Parameters &p, const Tile &tile, real *shared) {
        if constexpr (NORM) {
            const int rows = int(rows_of<A>(p, tile) - tile.row),
                      own = threadIdx.x % WARP_THREADS / 4;
            const Norms norms(shared, rows);
            norms.measure(p, tile);
            factor = norms.factor(p, own < rows ? own : 0);
        }
    }

    DEVICE void apply(const Parameters &p, Reader<A> &a, Index k, Index end) const {
#pragma unroll
        for (int u = 0; NORM && u < UNROLL; u++)
            a.held[u][0] = bit_cast<Fragment>(
                Norms::apply(bit_cast<Norms::Chunk>(a.held[u][0]), factor,
                             Norms::weights_at(p, k + u * LOAD_K < end ? k + u * LOAD_K : 0)));
    }
};

// The two kinds of sums take one load of each operand at a time. A `keep` of 0 says that this
// lane's part lies past the end of k, and A has `rows` rows from the tile's first on.

// In 16 bits, B takes the place of the tensor cores' left operand.
template <class T> struct TensorCoreSums {
    Accum accum[TILE_N / 16][TILE_M / 8][4] = {};

    DEVICE void add(const Fragment *a, const Fragment *b, u32 keep, int) {
#pragma unroll
        for (int word = 0; word < 4; word += 2)
#pragma unroll
            for (int j = 0; j < TILE_N / 16; j++) {
                const u32 *upper = b[2 * j].at + word, *lower = b[2 * j + 1].at + word;
                const Fragment left = {
                    {upper[0] & keep, lower[0] & keep, upper[1] & keep, lower[1] & keep}};
#pragma unroll
                for (int i = 0; i < TILE_M / 8; i++)
                    mma_sync<T>(accum[j][i], left, a[i].at[word] & keep, a[i].at[word + 1] & keep);
            }
    }

    DEVICE void write_to(WarpSums &sums) const {
        const int lane = threadIdx.x % WARP_THREADS;
#pragma unroll
        for (int e = 0; e < TILE_M * TILE_N / WARP_THREADS; e++) {
            const int j = e / (TILE_M / 2), i = e / 4 % (TILE_M / 8);
            sums[8 * i + lane % 4 * 2 + e % 2][16 * j + e / 2 % 2 * 8 + lane / 4] =
                accum[j][i][e % 4];
        }
    }
};

// In f32 and f64, a lane multiplies its rows of B by each row of A in turn, which a shuffle brings.
template <class T> struct CudaCoreSums {
    typedef Vector<T, CHUNK> Chunk;
    T accum[TILE_M][TILE_N / 8] = {};

    static DEVICE Chunk kept(Fragment words, u32 keep) {
#pragma unroll
        for (u32 &word : words.at) word &= keep;
        return bit_cast<Chunk>(words);
    }

    DEVICE void add(const Fragment *a, const Fragment *b, u32 keep, int rows) {
        Chunk left[TILE_M / 8], right[TILE_N / 8];
#pragma unroll
        for (int i = 0; i < TILE_M / 8; i++) left[i] = kept(a[i], keep);
#pragma unroll
        for (int j = 0; j < TILE_N / 8; j++) right[j] = kept(b[j], keep);
#pragma unroll
        for (int i = 0; i < TILE_M; i++) {
            if (i > 0 && (i & i - 1) == 0 && i >= rows) break;
#pragma unroll
            for (int c = 0; c < CHUNK; c++) {
                const T factor = __shfl_sync(~0u, left[i / 8].at[c], i % 8 * 4 + threadIdx.x % 4);
#pragma unroll
                for (int j = 0; j < TILE_N / 8; j++)
                    accum[i][j] = fma(factor, right[j].at[c], accum[i][j]);
            }
        }
    }

    DEVICE void write_to(WarpSums &sums) const {
        const int lane = threadIdx.x % WARP_THREADS;
#pragma unroll
        for (int e = 0; e < TILE_M * TILE_N / 8; e++) {
            T sum = accum[e % TILE_M][e / TILE_M];
            sum += __shfl_xor_sync(~0u, sum, 1);
            sum += __shfl_xor_sync(~0u, sum, 2);
            if (lane % 4 == 0) sums[e % TILE_M][e / TILE_M * 8 + lane / 4] = sum;
        }
    }
};

KERNEL(THREADS, 1) matmul_few_rows(const __grid_constant__ Parameters p) {
    if (is_spare(p, blockIdx.x)) return;
    const Tile tile = tile_at(p, blockIdx.x);
    const int warp = threadIdx.x / WARP_THREADS, lane = threadIdx.x % WARP_THREADS;
    const Index start = tile.k_begin + warp * UNROLL * LOAD_K;
    Reader<A> a(p, tile);
    Reader<B> b(p, tile);
    if constexpr (EARLY) b.fetch(p, start + lane % 4 * CHUNK, tile.k_end);
    pdl_sync();

    Either<is_half<Element>, TensorCoreSums<Element>, CudaCoreSums<Element>> sums;
    const int rows = int(rows_of<A>(p, tile) - tile.row);
    WarpSums *const parts = (WarpSums *)shared_memory();
    const Normalizer normalizer(p, tile, (real *)(parts + WARPS));
#pragma unroll 1
    for (Index first = start; first < tile.k_end; first += TILE_K) {
        const Index k = first + lane % 4 * CHUNK;
        if constexpr (!EARLY) b.fetch(p, k, tile.k_end);
        a.fetch(p, k, tile.k_end);
        normalizer.apply(p, a, k, tile.k_end);
#pragma unroll
        for (int u = 0; u < UNROLL; u++)
            sums.add(a.held[u], b.held[u], k + u * LOAD_K < tile.k_end ? ~0u : 0, rows);
        if (EARLY && first + TILE_K < tile.k_end) b.fetch(p, k + TILE_K, tile.k_end);
    }

    sums.write_to(parts[warp]);
    __syncthreads();

    const Offsets batch = batch_offsets(p, tile.batch);
    constexpr int RUN = is_permuted<B> ? 2 : 1;
#pragma unroll 1
    for (int e = threadIdx.x * RUN; e < TILE_M * TILE_N; e += THREADS * RUN) {
        Accum own[RUN] = {};
#pragma unroll
        for (int w = 0; w < WARPS; w++)
#pragma unroll
            for (int i = 0; i < RUN; i++) own[i] += parts[w][e / TILE_N][e % TILE_N + i];
        deliver<RUN, 1, 1>(p, tile, batch, tile.row + e / TILE_N, tile.column + e % TILE_N,
                           [&](int) { return own; });
    }
}
