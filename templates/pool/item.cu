// Where an item's windows and outputs lie.
#include "device/space.cu"
#include "pool/partial.cu"

typedef Either<WIDE, i64, i32> Index;

// A load has so many channels, which are also an item's, and so many columns.
constexpr int CHANNELS = ALONG_W ? 1 : LANES, LOAD_COLUMNS = LANES / CHANNELS;

// Merges one of those columns into `total`.
template <int N> DEVICE void take(Partial<CHANNELS> &total, const Partial<N> &loaded, int column) {
    if constexpr (N == CHANNELS)
        total.merge(loaded);
    else
        total.merge(one_lane(loaded.lane(column)));
}

// The places of the window from `start` that count towards its divisor.
DEVICE Index counted(const PoolAxis &axis, Index start) {
    const Index from = Index(axis.counted_from), to = Index(axis.counted_to);
    return within(start + Index(axis.span), from, to) - within(start, from, to);
}

struct Item {
    const Element *plane; // its image and first channel in x
    Element *out;
    Index column;            // of its first output
    Index starts[POOL_AXES]; // of its first window, below 0 in the padding

    // An item has so many channels, and a run of so many columns.
    DEVICE Item(const PoolParams &p, Index number, int channels, int run) {
        Index channel = divmod(number, p.inner_channels), offset = 0;
#pragma unroll
        for (int a = AXIS_W; a >= AXIS_D; a--) {
            const PoolAxis &axis = p.axes[a];
            const Index place = divmod(number, axis.items) * (a == AXIS_W ? run : 1);
            if (a == AXIS_W) column = place;
            starts[a] = place * Index(axis.stride) - Index(axis.before);
            offset += place * Index(axis.strides[POOLED_OUT]);
        }
        channel = (channel + divmod(number, p.outer_channels)) * channels;
        const auto origin = [&](int tensor) {
            return channel * Index(p.channel_strides[tensor]) +
                   number * Index(p.image_strides[tensor]);
        };
        plane = (const Element *)p.data[POOLED_X] + origin(POOLED_X);
        out = (Element *)p.data[POOLED_OUT] + (origin(POOLED_OUT) + offset);
    }
};

// Stores the first `count` of N results that are `stride` apart, STORE_LANES at a time.
template <int N>
DEVICE void store_results(Element *to, Index stride, const Vector<Element, N> &results,
                          Index count = N) {
#pragma unroll
    for (int first = 0; first + STORE_LANES <= N; first += STORE_LANES) {
        Vector<Element, STORE_LANES> piece;
#pragma unroll
        for (int i = 0; i < STORE_LANES; i++) piece.at[i] = results.at[first + i];
        if (first < count) store(to + first * stride, piece);
    }
}
