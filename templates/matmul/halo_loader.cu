// How TMA brings a convolution's inputs to the `halo` kernel. Each 64 rows of a tile are a patch of
// 8 by 8 outputs. A k-block is a line of channels, for one column of the filter: the patch's 8
// columns of inputs, and the HALO - 1 rows below it too. The filter's next row then finds its
// inputs 8 lines further on, so a 3 by 3 filter loads 240 lines in place of 576.
// The taps of a transposed convolution run backwards, so its last row of them comes first.
#include "device/tma.cu"
#include "matmul/scheduler.cu"

template <int HEIGHT> struct HaloLoader {
    static constexpr int PATCHES = TILE_M / WGMMA_M, PATCH_BYTES = halo_patch_bytes(HEIGHT);
    static constexpr int bytes = PATCHES * PATCH_BYTES;

    const TensorMap &map;
    const Im2colParams &form;
    TmaCoord corners[PATCHES];
    int origin, column = 0, channel = 0, tap = 0; // of the filter

    template <class P> DEVICE HaloLoader(const P &p, const Tile &tile) : map(p.maps[A]), form(p) {
        const Im2colAxis &across = form.im2col_axes[0], &down = form.im2col_axes[1];
        const int left = across.lower + across.first_offset + ((tile.batch & across.half) != 0);
        const int top = down.lower + ((tile.batch & down.half) != 0);
        const int group = divide(tile.batch, form.group_batches);
        origin = (tile.batch & across.half ? 0 : across.early) +
                 (tile.batch & down.half ? 0 : down.early);
#pragma unroll
        for (int i = 0; i < PATCHES; i++) {
            int rest = stored_row<A>(p, tile.row + i * WGMMA_M);
            const int x = left + divmod(rest, across.rows), y = top + divmod(rest, down.rows);
            corners[i] = {group * form.group_channels, x, y, rest + group * form.group_samples};
        }
    }

    // Has the weight's loader `b` bring each of the column's taps too.
    template <class Slab, class Weight> DEVICE void load(Slab &slab, Weight &b, u64 *full) {
        const Im2colAxis &across = form.im2col_axes[0], &down = form.im2col_axes[1];
#pragma unroll
        for (int i = 0; i < PATCHES; i++) {
            TmaCoord at = corners[i];
            at.x += channel, at.y += column * across.tap_step;
            tma_load(slab.a[i], map, at, full);
        }
#pragma unroll
        for (int row = 0; row < HEIGHT; row++) {
            tap = origin + (down.tap_step < 0 ? HEIGHT - 1 - row : row) * down.pitch +
                  column * across.pitch;
            b.follow(*this);
            b.load(slab.b + row * TILE_N * LINE_BYTES, full);
        }
        channel += LINE_BYTES / sizeof(Stored<A>);
        if (channel == int(form.tap_k.value)) channel = 0, column++;
    }
};
