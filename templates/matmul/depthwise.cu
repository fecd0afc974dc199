// A convolution whose every channel has a filter of its own. A thread owns RUN neighbouring outputs
// along the last axis, in each of CHANNELS channels. For each row of the filter, it holds the taps
// in registers, and reads each input that they cover once.
//
// With CHANNELS_LAST, neighbouring threads have neighbouring channels, and the output's columns are
// the channels. Otherwise they have neighbouring runs, and its columns are the last axis.
#pragma slot constants

#include "matmul/epilogue.cu"

constexpr int REACH = (RUN - 1) * STRIDE + (TAPS - 1) * DILATION + 1; // of a run's inputs
static_assert((CHANNELS_LAST ? COLUMNS : CHANNELS) == 1, "a load's lanes are channels or columns");

// Which of a run's outputs meets this input at this tap, or -1.
constexpr __device__ int output_of(int input, int tap) {
    const int start = input - tap * DILATION;
    return start >= 0 && start % STRIDE == 0 && start / STRIDE < RUN ? start / STRIDE : -1;
}

constexpr __device__ bool is_read(int input) {
    for (int tap = 0; tap < TAPS; tap++)
        if (output_of(input, tap) >= 0) return true;
    return false;
}

// `x` is the start of a row of the input, which has `length` elements: 0 for a row of padding.
// `tap_at(i)` gives the channels' factors at that row's tap i.
template <class Taps>
DEVICE void add_row(const Parameters &p, const Stored<A> *x, int length, int first,
                    const Taps &tap_at, Accum (&accum)[RUN][CHANNELS]) {
    const int stride = COLUMNS > 1 ? 1 : int(p.axes[2].x_stride);
    // As bits, or the compiler would take each vector apart inside the branch of its load.
    typedef Vector<Stored<A>, CHANNELS * COLUMNS> Inputs;
    Bits<sizeof(Inputs)> loaded[(LEAD + REACH + COLUMNS - 1) / COLUMNS] = {};
    x += i64(first - LEAD) * stride;
    for_each<0, (LEAD + REACH + COLUMNS - 1) / COLUMNS>([&](auto at) {
        constexpr int column = at.value * COLUMNS;
        if constexpr (COLUMNS > 1 || is_read(column))
            if (u32(first - LEAD + column) < u32(length))
                loaded[at.value] = load_bits<sizeof(Inputs)>(x + i64(column) * stride);
    });
    Vector<Accum, CHANNELS> taps[TAPS];
#pragma unroll
    for (int tap = 0; tap < TAPS; tap++) taps[tap] = tap_at(tap);
    for_each<0, REACH>([&](auto input) {
        constexpr int column = LEAD + input.value;
#pragma unroll
        for (int c = 0; c < CHANNELS; c++) {
            const Accum value = convert_lane<Accum>(bit_cast<Inputs>(loaded[column / COLUMNS]),
                                                    column % COLUMNS + c);
#pragma unroll
            for (int tap = 0; tap < TAPS; tap++) {
                const int own = output_of(input.value, tap);
                if (own >= 0) accum[own][c] = fma(value, taps[tap].at[c], accum[own][c]);
            }
        }
    });
}

KERNEL(THREADS, 1) conv_depthwise(const __grid_constant__ Parameters p) {
    int rest = blockIdx.x * THREADS + threadIdx.x, channel = 0;
    if (rest >= int(p.threads)) return;
    if (CHANNELS_LAST) channel = divmod(rest, p.neighbours) * CHANNELS;
    const int column = divmod(rest, p.runs) * RUN, line = rest;
    const int row = divmod(rest, p.axes[1].output), plane = divmod(rest, p.axes[0].output);
    if (!CHANNELS_LAST) channel = divmod(rest, p.neighbours);

    const DirectAxis &deep = p.axes[0], &down = p.axes[1], &across = p.axes[2];
    const Stored<A> *const x =
        data<A>(p.arguments) + rest * p.x_batch_stride + channel * p.x_channel_stride;
    const Stored<B> *const weight = data<B>(p.arguments) + channel * p.weight_group_stride;
    Accum accum[RUN][CHANNELS] = {};
    pdl_sync();
    constexpr int FILTER = HEIGHT * TAPS;
    Vector<Stored<B>, CHANNELS> filters[WHOLE_FILTERS ? FILTER : 1];
    if constexpr (WHOLE_FILTERS)
#pragma unroll
        for (int i = 0; i < FILTER; i++) filters[i] = load<CHANNELS>(weight + i * CHANNELS);
#pragma unroll 1
    for (int t = 0; t < (WHOLE_FILTERS ? 1 : int(deep.size)); t++) {
        const int z = plane * int(deep.stride) + t * int(deep.dilation) - int(deep.before);
#pragma unroll(HEIGHT ? HEIGHT : 1)
        for (int r = 0; r < (HEIGHT ? HEIGHT : int(down.size)); r++) {
            const int y = row * int(down.stride) + r * int(down.dilation) - int(down.before);
            const bool inside = u32(z) < u32(deep.input) && u32(y) < u32(down.input);
            const auto tap_at = [&](int tap) {
                Vector<Accum, CHANNELS> factors;
                if constexpr (WHOLE_FILTERS) {
#pragma unroll
                    for (int c = 0, i = r * TAPS + tap; c < CHANNELS; c++, i += FILTER)
                        factors.at[c] = convert_lane<Accum>(filters[i / CHANNELS], i % CHANNELS);
                } else {
                    factors = convert_all<Accum>(
                        load<CHANNELS>(weight + t * deep.weight_stride + r * down.weight_stride +
                                       i64(tap) * int(across.weight_stride)));
                }
                return factors;
            };
            add_row(p, x + (inside ? z * deep.x_stride + y * down.x_stride : 0),
                    inside ? int(across.input) : 0, column * STRIDE - int(across.before), tap_at,
                    accum);
        }
    }

    const Offsets batch = batch_offsets(p, 0);
    const int width = int(across.output.value);
    if constexpr (CHANNELS_LAST) {
#pragma unroll
        for (int i = 0; i < RUN; i++)
            if (column + i < width)
                deliver<CHANNELS, 1, 1>(p, Tile{}, batch, line * width + column + i, channel,
                                        [&](int) { return accum[i]; });
    } else {
        constexpr int WIDTH = depthwise_out_width(RUN, sizeof(Stored<OUT>));
        Accum run[RUN];
#pragma unroll
        for (int i = 0; i < RUN; i++) run[i] = accum[i][0];
        deliver<WIDTH, RUN / WIDTH, WIDTH>(p, Tile{}, batch, line, column,
                                           [&](int i) { return run + i * WIDTH; });
    }
}
