// Inputs with an element for each score, such as a bias or a mask, come through shared memory one
// block of keys ahead. Each of a tile's rows has a line there, which holds a part for each staged
// input. The four threads that own a row copy its line and read it, so only their warp must agree.
//
// Rows start at any alignment, and cp.async moves aligned chunks. A part is therefore one chunk
// longer than its keys, and they start `skew` bytes into it. With bf16 rows of 333 keys, row 1
// starts at byte 666, so its skew is 10.
#include "attention/problem.cu"
#include "attention/strip.cu"
#include "device/mma.cu"

template <int I> using StagedElement = Either<I == MASK, u8, Stored<I>>;
template <int I> constexpr int KEY_BYTES = TILE_KV * sizeof(StagedElement<I>);

// Where input I's part starts in a line.
template <int I> constexpr __device__ int part_start() {
    if constexpr (I == 0)
        return 0;
    else if constexpr (Tensor<I - 1>::access != ACCESS_STAGED)
        return part_start<I - 1>();
    else
        return part_start<I - 1>() + staged_part_bytes(TILE_KV, sizeof(StagedElement<I - 1>));
}

// The lines are the last of the block's shared memory.
constexpr int STAGED_PITCH = staged_line_bytes(part_start<INPUTS>());
constexpr int STAGED_BYTES = TILE_Q * STAGED_PITCH;

template <class Body> DEVICE void for_each_staged(const Body &body) {
    for_each<MASK, INPUTS>([&](auto input) {
        if constexpr (Tensor<decltype(input)::value>::access == ACCESS_STAGED) body(input);
    });
}

// Where the sequences share a short mask or bias, every SM keeps asking for the same few lines, and
// would queue for them in the L2 cache. Taller tiles leave the L1 cache too small to help.
DEVICE void copy_chunk(void *to, const void *from, bool inside) {
    if constexpr (TILE_Q <= 64)
        cp_async_cached(to, from, inside);
    else
        cp_async(to, from, inside);
}

// One row's line, for the block that starts at `key`.
struct StagedLine {
    char *line;
    const char *sources[INPUTS]; // of the block's first key, which may lie before the row

    DEVICE StagedLine(const Parameters &p, const Work &work, const Row &row, int row_in_tile,
                      int key)
        : line(shared_memory() + SHARED_BYTES - STAGED_BYTES + row_in_tile * STAGED_PITCH) {
        for_each_staged([&](auto input) {
            constexpr int I = decltype(input)::value;
            sources[I] = (const char *)((const StagedElement<I> *)p.arguments[I].data +
                                        work.sequence.offset<I>(p, row.head, row.query) + key);
        });
    }

    template <int I> DEVICE char *part() const { return line + part_start<I>(); }
    template <int I> DEVICE int skew() const { return int(u64(sources[I]) % VECTOR_BYTES); }

    // `column` counts from own_column(). Below key 0, this gives whatever the line held before.
    template <int I> DEVICE StagedElement<I> at(int column) const {
        return ((const StagedElement<I> *)(part<I>() + skew<I>()))[own_column() + column];
    }

    // Copies no chunk that lies wholly before the row, and no byte past the tensor's end.
    template <int I> DEVICE void copy(const Parameters &p, int key) const {
        constexpr int BYTES = KEY_BYTES<I>, APART = 4 * VECTOR_BYTES;
        const int own = threadIdx.x % 4 * VECTOR_BYTES;
        const int row_start = skew<I>() - key * int(sizeof(StagedElement<I>));
        const char *const from = sources[I] - skew<I>();
#pragma unroll
        for (int at = 0; at < BYTES; at += APART)
            if (at + APART <= BYTES || at + own < BYTES)
                copy_chunk(part<I>() + own + at, from + own + at,
                           own + at + VECTOR_BYTES > row_start);
        const char *const end = (const char *)p.arguments[I].data + p.strides[I].end;
        const bool whole = from + BYTES + VECTOR_BYTES <= end;
        if (own == 0 && whole) copy_chunk(part<I>() + BYTES, from + BYTES, skew<I>() != 0);
        if (own == 0 && !whole) {
            char *to = part<I>() + BYTES;
#pragma unroll 1
            for (const char *at = from + BYTES; at < end; at++) *to++ = load_one((const u8 *)at);
        }
    }
};

// Starts to copy a block for the strip at `first_row`, as a cp.async group of its own. The warp
// must be done with the block before.
DEVICE void fetch_staged(const Parameters &p, const Work &work, int first_row, int key) {
    if constexpr (STAGED_BYTES > 0) {
        __syncwarp();
#pragma unroll
        for (int r = 0; r < 2; r++) {
            const int own = first_row + own_row(r);
            const StagedLine line(p, work, row_at(p, work, own), own, key);
            for_each_staged([&](auto input) { line.copy<decltype(input)::value>(p, key); });
        }
        cp_async_commit();
    }
}
