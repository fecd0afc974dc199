// A depthwise convolution of images with channels last, and no dilation. A block owns 32
// channels, a warp a patch of ROWS by RUN outputs, and a thread one channel of that patch. The
// thread holds its whole filter and its sums in registers, and reads each input once from shared
// memory.
#pragma slot constants

#include "device/mma.cu"
#include "matmul/epilogue.cu"

constexpr int BAND = WARP_THREADS,
              LANES = VECTOR_BYTES / sizeof(Stored<A>); // channels: of a block, and of a vector
constexpr int INPUT_ROWS = (ROWS - 1) * STRIDE + HEIGHT, REACH = (RUN - 1) * STRIDE + TAPS,
              FILTER = HEIGHT * TAPS;

// A warp's outputs pass through shared memory too, so that the epilogue gets whole vectors.
union alignas(VECTOR_BYTES) Patch {
    Stored<A> inputs[INPUT_ROWS][REACH][BAND];
    Accum outputs[ROWS][RUN][BAND];
};
struct Shared {
    Patch patches[THREADS / WARP_THREADS];
    Accum filters[BAND][FILTER | 1]; // an odd pitch spreads the channels over the banks
};
static_assert(sizeof(Shared) == SHARED_BYTES, "the host gives other shared memory");

// A few threads share out the rows of each channel's filter.
DEVICE void stage_filters(const Parameters &p, int first_channel, Shared &shared) {
    constexpr int SHARERS = THREADS / BAND, TURNS = (HEIGHT + SHARERS - 1) / SHARERS;
    const int own = threadIdx.x / SHARERS, channel = first_channel + own;
    const auto row = [&](int i) { return int(threadIdx.x % SHARERS) + i / TAPS * SHARERS; };
    const Stored<B> *const weight =
        data<B>(p.arguments) + (channel < int(p.n) ? channel : 0) * p.weight_group_stride;
    Stored<B> taps[TURNS * TAPS];
#pragma unroll
    for (int i = 0; i < TURNS * TAPS; i++)
        taps[i] = load_one(weight + (row(i) < HEIGHT ? row(i) : 0) * p.axes[1].weight_stride +
                           i64(i % TAPS) * int(p.axes[2].weight_stride));
#pragma unroll
    for (int i = 0; i < TURNS * TAPS; i++)
        if (row(i) < HEIGHT)
            shared.filters[own][row(i) * TAPS + i % TAPS] = convert<Accum>(taps[i]);
}

DEVICE void convolve(const Accum *filter, Patch &patch) {
    const int lane = threadIdx.x % WARP_THREADS;
    Accum taps[FILTER], accum[ROWS][RUN] = {};
#pragma unroll
    for (int tap = 0; tap < FILTER; tap++) taps[tap] = filter[tap];
    for_each<0, INPUT_ROWS>([&](auto y) {
        Accum inputs[REACH];
#pragma unroll
        for (int x = 0; x < REACH; x++) inputs[x] = convert<Accum>(patch.inputs[y.value][x][lane]);
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            const int down = y.value - row * STRIDE;
            if (down < 0 || down >= HEIGHT) continue;
#pragma unroll
            for (int tap = 0; tap < TAPS; tap++)
#pragma unroll
                for (int x = 0; x < RUN; x++)
                    accum[row][x] =
                        fma(inputs[x * STRIDE + tap], taps[down * TAPS + tap], accum[row][x]);
        }
    });
    __syncwarp();
#pragma unroll
    for (int i = 0; i < ROWS * RUN; i++)
        patch.outputs[i / RUN][i % RUN][lane] = accum[i / RUN][i % RUN];
    __syncwarp();
}

KERNEL(THREADS, (ROWS * RUN) < 64 ? 4 : 3)
conv_depthwise_patches(const __grid_constant__ Parameters p) {
    constexpr int VECTORS = BAND / LANES, PIXELS = WARP_THREADS / VECTORS;
    Shared &shared = *(Shared *)shared_memory();
    const DirectAxis &down = p.axes[1], &across = p.axes[2];
    const int warp = threadIdx.x / WARP_THREADS, lane = threadIdx.x % WARP_THREADS;
    int rest = blockIdx.x;
    const int first_channel = divmod(rest, p.bands) * BAND;
    rest = rest * (THREADS / WARP_THREADS) + warp;
    const bool exists = rest < int(p.threads / WARP_THREADS);
    const int left = divmod(rest, p.runs) * RUN, top = divmod(rest, p.neighbours) * ROWS;
    // While a warp copies or delivers, a thread has one vector of one pixel.
    const int in_band = lane % VECTORS * LANES, channel = first_channel + in_band,
              pixel = lane / VECTORS;
    Patch &patch = shared.patches[warp];
    pdl_sync();

#pragma unroll
    for (int step = 0; step < REACH; step += PIXELS) {
        const int x = left * STRIDE + step + pixel - int(across.before),
                  y = top * STRIDE - int(down.before);
        const bool inside = exists && channel < int(p.n) && u32(x) < u32(across.input);
        const Stored<A> *from = data<A>(p.arguments) + rest * p.x_batch_stride + y * down.x_stride +
                                x * across.x_stride + channel;
#pragma unroll
        for (int r = 0; r < INPUT_ROWS && step + pixel < REACH; r++, from += down.x_stride)
            cp_async(&patch.inputs[r][step + pixel][in_band], from,
                     inside && u32(y + r) < u32(down.input));
    }
    cp_async_commit();
    stage_filters(p, first_channel, shared);
    cp_async_wait<0>();
    __syncthreads();
    if (!exists) return;
    convolve(shared.filters[lane], patch);

    constexpr int WIDTH = depthwise_out_width(LANES, sizeof(Stored<OUT>));
    const int height = int(down.output.value), width = int(across.output.value);
    const Offsets batch = batch_offsets(p, 0);
#pragma unroll
    for (int step = 0; step < RUN; step += PIXELS) {
        const int x = step + pixel;
        if (x >= RUN || left + x >= width) return;
#pragma unroll
        for (int r = 0; r < ROWS; r++) {
            const auto sums = *(const Vector<Accum, LANES> *)&patch.outputs[r][x][in_band];
            if (top + r < height)
                deliver<WIDTH, LANES / WIDTH, WIDTH>(
                    p, Tile{}, batch, (rest * height + top + r) * width + left + x, channel,
                    [&](int i) { return sums.at + i * WIDTH; });
        }
    }
}
