// Loads rows of Q, K and V into slabs by cp.async, for a team of LOADERS threads. Eight
// neighbouring threads copy a line, a chunk each, so the team copies LOADERS / 8 lines in a pass.
#include "attention/problem.cu"
#include "device/mma.cu"

// The first of a slab's columns that this thread copies.
template <class T> DEVICE int own_chunk() { return threadIdx.x % 8 * (VECTOR_BYTES / sizeof(T)); }

template <int LOADERS> DEVICE int own_line() { return threadIdx.x % LOADERS / 8; }

template <int LOADERS> DEVICE char *own_place(char *slab, int pass) {
    return slab + swizzled(own_line<LOADERS>(), threadIdx.x % 8) +
           pass * (LOADERS / 8) * LINE_BYTES;
}

// `from` is the thread's chunk of the first slab. All but the last SHORT slabs lie within `width`.
template <int LOADERS, int SLABS, int SHORT = 1, int BYTES, class T>
DEVICE void copy_line(char (*slabs)[BYTES], int pass, const T *from, bool exists, int width) {
    constexpr int SLAB = LINE_BYTES / sizeof(T);
    char *const to = own_place<LOADERS>(slabs[0], pass);
#pragma unroll
    for (int slab = 0; slab < SLABS; slab++)
        cp_async(to + slab * BYTES, from + slab * SLAB,
                 exists & (slab < SLABS - SHORT || slab * SLAB + own_chunk<T>() < width));
}

template <int LOADERS, int SLABS, int BYTES>
DEVICE void copy_query(const Parameters &p, const Work &work, char (&slabs)[SLABS][BYTES],
                       int pass) {
    const Row own = row_at(p, work, pass * (LOADERS / 8) + own_line<LOADERS>());
    copy_line<LOADERS, SLABS>(slabs, pass,
                              row_of<Q>(p, work.sequence, own) + own_chunk<Stored<Q>>(), own.exists,
                              int(p.d));
}

template <int ROUNDS> struct KvRows { u64 at[ROUNDS]; };

// A block of K or V whose rows may lie anywhere, as pages do. A line's eight threads each find the
// row of another pass, and then take turns to show it to the rest.
template <int I, int LOADERS, int SHORT = 1> struct KvGather {
    static constexpr int APART = LOADERS / 8, PASSES = TILE_KV / APART, ROUNDS = (PASSES + 7) / 8;
    static constexpr int SLABS = slab_count(I == K ? HEAD : HEAD_V, sizeof(Stored<I>));

    int pages[ROUNDS];

    static DEVICE int own_key(int key, int round) {
        return key + own_line<LOADERS>() + (8 * round + int(threadIdx.x % 8)) * APART;
    }

    // Starts to load the page numbers of the block at `key`, for `rows`.
    DEVICE void look_up(const Parameters &p, const Work &work, int key) {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
            pages[round] = work.kv().page_of(p, own_key(key, round));
    }

    typedef KvRows<ROUNDS> Rows;

    // In K or in V, since both have the same pages.
    template <int J = I> DEVICE Rows rows(const Parameters &p, const Work &work, int key) const {
        Rows own;
#pragma unroll
        for (int round = 0; round < ROUNDS; round++)
            own.at[round] = u64(work.kv().row<J>(p, own_key(key, round), pages[round]));
        return own;
    }

    template <int BYTES>
    static DEVICE void copy(const Parameters &p, const Rows &own, char (*slabs)[BYTES]) {
#pragma unroll
        for (int pass = 0; pass < PASSES; pass++) {
            const u64 row = __shfl_sync(~0u, own.at[pass / 8], pass % 8, 8);
            copy_line<LOADERS, SLABS, SHORT>(slabs, pass,
                                             (const Stored<I> *)row + own_chunk<Stored<I>>(),
                                             row != 0, int(I == K ? p.d : p.dv));
        }
    }
};
