// How a convolution's A is found in x: a row is an output's window, and a value of k one channel of
// one tap. params.h explains the places.
#include "matmul/scheduler.cu"

template <int I> constexpr bool is_windowed = (I == A && WINDOWED);

// Only a kernel whose factor I is windowed has these parameters.
template <int I, class P> DEVICE const WindowParams &window_of(const P &p) { return p; }

// A row's share of an element's offset and place, or that of a value of k.
struct WindowPoint {
    i64 offset;
    u32 place;
};

DEVICE WindowPoint locate(const WindowIndex &modes, int index, WindowPoint at) {
#pragma unroll
    for (int d = 0; d < WINDOW_MODES; d++) {
        const int own = d + 1 < WINDOW_MODES ? divmod(index, modes.extents[d]) : index;
        at.offset += own * modes.strides[d];
        at.place += u32(own) * u32(modes.places[d]);
    }
    return at;
}

// Rows past the edge repeat the first; nothing that they give is stored.
template <int I> DEVICE WindowPoint window_row(const Parameters &p, const Tile &tile, int row) {
    const WindowParams &window = window_of<I>(p);
    WindowPoint first = {window.origin, u32(window.first_place)};
#pragma unroll
    for (int d = 0; d < WINDOW_MODES - 1; d++)
        first.place += tile.batch >> d & 1 ? u32(window.phase_places[d]) : 0;
    return locate(window.window_rows, row < int(p.m) ? row : 0, first);
}

template <int I> DEVICE WindowPoint window_tap(const Parameters &p, int k) {
    return locate(window_of<I>(p).window_taps, k, {});
}

// Whether the sum of a row's and a tap's places lies in x, and not in its padding.
template <int I> DEVICE bool is_inside(const Parameters &p, u32 place) {
    const WindowParams &window = window_of<I>(p);
    return ((place ^ (place - u32(window.limits))) & u32(window.guards)) == u32(window.guards);
}
