// A direct convolution on the tensor cores, for 16-bit layers with a few channels in a group, such
// as a network's first. A block keeps TILE_N filters in shared memory, and takes one rectangle of
// outputs after another. It stages that rectangle's inputs once, halo and padding included, and the
// warps read their fragments straight from there.
//
// Channels go in quads, filled up with zeros. In each step of k, a lane has one quad of one tap.
#pragma slot constants

#include "device/mma.cu"
#include "matmul/epilogue.cu"

typedef Stored<A> Half;
typedef Vector<Half, 4> Quad;
typedef Vector<u32, 2> QuadWords;

constexpr int QUADS = (CHANNELS + 3) / 4, PRODUCTS = TILE_N / 8;
constexpr int OWN_ROWS = TILE_M / THREADS * 4, RUN = few_channels_run(TILE_N);
constexpr int NO_TAP = -1;

struct Staged {
    QuadWords *filters; // [step][product][lane]
    int *taps;          // [step][lane % 4]: how far its quad lies from a window's first
    QuadWords *inputs;  // [row][column][quad]
};

// Zeros, unless it is `inside`. Loads are never in a branch, so that many are in flight at once.
template <bool IN_VECTORS>
DEVICE QuadWords load_quad(const Half *group, i64 offset, i64 channel_stride, int quad,
                           bool inside) {
    const Half *const first = group + (inside ? offset + 4 * quad * channel_stride : 0);
    Quad values = {};
    if constexpr (IN_VECTORS) values = load<4>(first);
#pragma unroll
    for (int i = 0; !IN_VECTORS && i < 4 && i < CHANNELS; i++) {
        const bool exists = i < CHANNELS % 4 || 4 * quad + i < CHANNELS;
        const Half value = load_one(first + (exists ? i * channel_stride : 0));
        values.at[i] = exists ? value : Half{};
    }
    return inside ? bit_cast<QuadWords>(values) : QuadWords{};
}

// to[i] = get(i), for the block.
template <class Get> DEVICE void stage(QuadWords *to, int count, const Get &get) {
    constexpr int AT_ONCE = 8;
#pragma unroll 1
    for (int first = threadIdx.x; first < count; first += AT_ONCE * THREADS) {
        QuadWords values[AT_ONCE];
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) values[i] = get(first + i * THREADS);
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++)
            if (first + i * THREADS < count) to[first + i * THREADS] = values[i];
    }
}

// The filters are dealt to the products' columns so that a lane gets RUN neighbouring outputs.
DEVICE void stage_filters(const Parameters &p, const Tile &tile, const Staged &staged) {
    const HaloAxis &across = p.halo_axes[0], &down = p.halo_axes[1];
    const Half *const weight = data<B>(p.arguments) + tile.batch * p.weight_group_stride;
    stage(staged.filters, p.steps * PRODUCTS * WARP_THREADS, [&](u32 i) {
        const u32 g = i / 4 % 8, product = i / WARP_THREADS % PRODUCTS;
        const u32 unit = i / (WARP_THREADS * PRODUCTS) * 4 + i % 4;
        const int filter =
            tile.column + 2 * product / RUN * 4 * RUN + g / 2 * RUN + 2 * product % RUN + g % 2;
        int row = unit / QUADS;
        const int column = divmod(row, across.taps);
        return load_quad<false>(
            weight,
            filter * p.weight_out_stride + row * down.weight_stride + column * across.weight_stride,
            p.weight_in_stride, unit % QUADS, filter < int(p.n) && row < int(down.taps.value));
    });
    for (int unit = threadIdx.x; unit < 4 * p.steps; unit += THREADS) {
        int row = unit / QUADS;
        const int column = divmod(row, across.taps);
        const int pixel = row * down.dilation * int(across.staged.value) + column * across.dilation;
        staged.taps[unit] = row < int(down.taps.value) ? pixel * QUADS + unit % QUADS : NO_TAP;
    }
}

// For the rectangle whose first output is at `top` and `left`.
DEVICE void stage_inputs(const Parameters &p, const Half *x, int top, int left, QuadWords *to) {
    const HaloAxis &across = p.halo_axes[0], &down = p.halo_axes[1];
    stage(to, int(across.staged.value) * int(down.staged.value) * QUADS, [&](u32 i) {
        int row = i / QUADS;
        const int column = divmod(row, across.staged) + left * across.stride - across.before;
        const bool is_staged = row < int(down.staged.value);
        row += top * down.stride - down.before;
        return load_quad<X_IN_VECTORS>(
            x, row * down.x_stride + column * across.x_stride, p.x_channel_stride, i % QUADS,
            is_staged && u32(row) < u32(down.input) && u32(column) < u32(across.input));
    });
}

// `windows` are where those of the lane's rows start among the inputs.
DEVICE void multiply(const Staged &staged, int steps, const int (&windows)[OWN_ROWS],
                     f32 (&accum)[OWN_ROWS / 2][PRODUCTS][4]) {
    const int lane = threadIdx.x % WARP_THREADS;
    // What lies past the last tap must be zeros in the inputs too. The filters end with some then.
    const int zeros = (QuadWords *)staged.taps - 1 - staged.inputs;
    int next = staged.taps[lane % 4];
#pragma unroll 1
    for (int step = 0; step < steps; step++) {
        const int tap = next;
        next = staged.taps[4 * (step + 1 < steps ? step + 1 : 0) + lane % 4];
        Fragment a[OWN_ROWS / 2];
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++) {
            const QuadWords quad = staged.inputs[tap == NO_TAP ? zeros : windows[i] + tap];
            a[i / 2].at[i % 2] = quad.at[0], a[i / 2].at[i % 2 + 2] = quad.at[1];
        }
#pragma unroll
        for (int j = 0; j < PRODUCTS; j++) {
            const QuadWords b = staged.filters[(step * PRODUCTS + j) * WARP_THREADS + lane];
#pragma unroll
            for (int i = 0; i < OWN_ROWS / 2; i++)
                mma_sync<Half>(accum[i][j], a[i], b.at[0], b.at[1]);
        }
    }
}

// With OUT_IN_PLANES, a lane's rows are neighbours, of which `row` is the first.
DEVICE void deliver_planes(const Parameters &p, const Tile &tile, const Offsets &batch, int row,
                           const f32 (&sums)[OWN_ROWS][2 * PRODUCTS]) {
    Offsets rows[OWN_ROWS];
#pragma unroll
    for (int i = 0; i < OWN_ROWS; i++) rows[i] = row_offsets(p, tile, batch, row + i);
#pragma unroll
    for (int sum = 0; sum < 2 * PRODUCTS; sum += 2) {
        const int first = tile.column + (sum / RUN * 4 + threadIdx.x % 4) * RUN + sum % RUN;
        Inputs<1> inputs[2][OWN_ROWS];
#pragma unroll
        for (int i = 0; i < 2 * OWN_ROWS; i++)
            inputs[i % 2][i / 2].take(p, rows[i / 2], first + i % 2);
#pragma unroll
        for (int j = 0; j < 2; j++) {
            Vector<Stored<OUT>, OWN_ROWS> lanes;
#pragma unroll
            for (int i = 0; i < OWN_ROWS; i++)
                lanes.at[i] = inputs[j][i].finish(p, &sums[i][sum + j]).at[0];
            if (first + j < int(p.n))
                store(data<OUT>(p.arguments) + rows[0].of[OUT] + column_offset<OUT>(p, first + j),
                      lanes);
        }
    }
}

KERNEL(THREADS, FEW_CHANNELS_BLOCKS) conv_few_channels(const __grid_constant__ Parameters p) {
    const HaloAxis &across = p.halo_axes[0], &down = p.halo_axes[1];
    char *const shared = held_shared_memory();
    Staged staged = {(QuadWords *)shared};
    staged.taps = (int *)(staged.filters + p.steps * PRODUCTS * WARP_THREADS);
    staged.inputs = (QuadWords *)(shared + few_channels_filter_bytes(p.steps, TILE_N));
    int rectangle = blockIdx.x;
    Tile tile = {};
    tile.column = divmod(rectangle, p.column_tiles) * TILE_N;
    tile.batch = divmod(rectangle, p.groups);
    // The place in a rectangle of the lane's row i. A row that has none is too far down.
    const auto place = [&](int i, int &row) {
        row = OUT_IN_PLANES
                  ? threadIdx.x / 4 * OWN_ROWS + i
                  : threadIdx.x / WARP_THREADS * OWN_ROWS * 8 + 8 * i + threadIdx.x / 4 % 8;
        return divmod(row, across.tile);
    };
    int windows[OWN_ROWS];
#pragma unroll
    for (int i = 0, row; i < OWN_ROWS; i++) {
        const int column = place(i, row);
        const int pixel = row * down.stride * int(across.staged.value) + column * across.stride;
        windows[i] = row < int(down.tile.value) ? pixel * QUADS : 0;
    }
    pdl_sync();
    stage_filters(p, tile, staged);

#pragma unroll 1
    for (; rectangle < p.rectangles; rectangle += p.rectangles_at_once) {
        int sample = rectangle;
        const int left = divmod(sample, across.tiles) * int(across.tile.value);
        const int top = divmod(sample, down.tiles) * int(down.tile.value);
        stage_inputs(
            p, data<A>(p.arguments) + sample * p.x_batch_stride + tile.batch * p.x_group_stride,
            top, left, staged.inputs);
        __syncthreads();
        f32 accum[OWN_ROWS / 2][PRODUCTS][4] = {};
        multiply(staged, p.steps, windows, accum);
        __syncthreads();

        const Offsets batch = batch_offsets(p, tile.batch);
        f32 sums[OWN_ROWS][2 * PRODUCTS];
#pragma unroll
        for (int i = 0; i < OWN_ROWS; i++)
#pragma unroll
            for (int j = 0; j < 2 * PRODUCTS; j++)
                sums[i][j] = accum[i / 2][j / 2][i % 2 * 2 + j % 2];
#pragma unroll
        for (int i = 0, row; i < (OUT_IN_PLANES ? 1 : OWN_ROWS); i++) {
            const int column = left + place(i, row);
            if (row >= int(down.tile.value) || top + row >= down.output || column >= across.output)
                continue;
            const int pixel = (sample * down.output + top + row) * across.output + column;
            if constexpr (OUT_IN_PLANES)
                deliver_planes(p, tile, batch, pixel, sums);
            else
                deliver<RUN, TILE_N / (4 * RUN), 4 * RUN>(
                    p, tile, batch, pixel, tile.column + threadIdx.x % 4 * RUN,
                    [&](int run) { return sums[i] + run * RUN; });
        }
    }
}
