// How a Hopper kernel's producer gathers K and V: a team of LOADERS fills a stage, with 16-bit
// slabs.
#include "attention/boxes.cu"
#include "attention/gather.cu"
#include "device/decode.cu"

typedef Stored<OUT_AT> Element;

// A slab of fp8 has landed in the first of the two that it widens to. The eight threads that copied
// a line read it before any of them writes. Each half of the line becomes a line of its own, and
// neighbouring lines start with different halves, which lie in different banks.
template <class Half, class Code, int LOADERS, int SLABS>
DEVICE void widen_slabs(char (*slabs)[KV_SLAB_BYTES]) {
    constexpr int PASS_BYTES = LOADERS / 8 * LINE_BYTES;
    constexpr int PASSES = KV_SLAB_BYTES / PASS_BYTES % 2 ? 1 : 2; // that are in flight
    const int line = own_line<LOADERS>(), chunk = threadIdx.x % 8;
    __syncwarp();
#pragma unroll 2
    for (int first = 0; first < KV_SLAB_BYTES; first += PASSES * PASS_BYTES)
#pragma unroll
        for (int slab = 0; slab < SLABS; slab += 2) {
            const int halves = lesser(SLABS - slab, 2);
            const auto half = [&](int i) { return (i / PASSES + line) % halves; };
            Vector<u32, 2> codes[2 * PASSES];
#pragma unroll
            for (int i = 0; i < halves * PASSES; i++)
                codes[i] = *(const Vector<u32, 2> *)(slabs[slab] + first + i % PASSES * PASS_BYTES +
                                                     swizzled(line, 4 * half(i) + chunk / 2) +
                                                     chunk % 2 * 8);
            __syncwarp();
#pragma unroll
            for (int i = 0; i < halves * PASSES; i++)
                *(Fragment *)own_place<LOADERS>(slabs[slab + half(i)] + first, i % PASSES) =
                    decode_words<Half, Code>(codes[i].at[0], codes[i].at[1]);
        }
}

template <int I, int LOADERS, int SHORT = 1> struct StageGather : KvGather<I, LOADERS, SHORT> {
    typedef KvGather<I, LOADERS, SHORT> Gather;

    static DEVICE void start(const Parameters &p, const typename Gather::Rows &rows,
                             char (*slabs)[KV_SLAB_BYTES]) {
        Gather::copy(p, rows, (char(*)[KV_SLAB_BYTES * 2 / sizeof(Stored<I>)]) slabs);
        cp_async_commit();
    }

    // When so many copies have started since. wgmma may then read the thread's part.
    template <class Half, int LATER> static DEVICE void finish(char (*slabs)[KV_SLAB_BYTES]) {
        cp_async_wait<LATER>();
        if constexpr (sizeof(Stored<I>) == 1)
            widen_slabs<Half, Stored<I>, LOADERS, slab_count(I == K ? HEAD : HEAD_V, 2)>(slabs);
        fence_proxy_async();
    }
};
