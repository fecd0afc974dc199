// How TMA's im2col mode brings a tile's windows of a convolution to shared memory. A slab is a line
// of channels of one tap. Padding, and the channels that fill up a tap's last slab, come as zeros.
#include "device/tma.cu"
#include "matmul/scheduler.cu"

template <int AXES> struct Im2colLoader {
    static constexpr int bytes = TILE_M * LINE_BYTES; // of a slab
    static constexpr int OUTSIDE = 1 << 30;           // of any tensor map

    const TensorMap &map;
    const Im2colParams &form;
    int at[AXES + 2], offsets[AXES];
    int first_taps[AXES], first_offsets[AXES], first_channel; // of the tile's phase and group
    int origin = 0, taps[AXES], tap, channel;                 // of the next slab, in B

    template <class P> DEVICE Im2colLoader(const P &p, const Tile &tile) : map(p.maps[A]), form(p) {
        int row = tile.row, phases = tile.batch, before = tile.k_begin;
        channel = divmod(before, form.tap_k);
#pragma unroll
        for (int d = 0; d < AXES; d++) {
            const Im2colAxis &axis = form.im2col_axes[d];
            at[1 + d] = axis.lower + divmod(row, axis.rows) * axis.step;
            int later = divmod(phases, axis.phases) + axis.before;
            first_taps[d] = divmod(later, axis.phases);
            first_offsets[d] = axis.first_offset + later + ((tile.batch & axis.half) != 0);
            origin += tile.batch & axis.half ? 0 : axis.early;
            const int passed = divmod(before, axis.taps); // by the splits before
            taps[d] = first_taps[d] + passed;
            offsets[d] = first_offsets[d] + passed * axis.tap_step;
        }
        const int group = divide(tile.batch, form.group_batches);
        at[AXES + 1] = row + group * form.group_samples;
        first_channel = group * form.group_channels;
        at[0] = first_channel + channel;
        number_tap();
    }

    DEVICE void number_tap() {
        tap = origin;
#pragma unroll
        for (int d = 0; d < AXES; d++) tap += taps[d] * form.im2col_axes[d].pitch;
    }

    DEVICE void load(char *slab, u64 *full) const {
        tma_load_im2col<AXES>(slab, map, at, offsets, full);
    }

    DEVICE void advance(const Parameters &, int) {
        constexpr int LINE = LINE_BYTES / sizeof(Stored<A>);
        channel += LINE, at[0] += LINE;
        if (channel < int(form.tap_k.value)) return;
        channel = 0;
        bool wraps = true;
#pragma unroll
        for (int d = 0; d < AXES; d++) {
            const Im2colAxis &axis = form.im2col_axes[d];
            if (!wraps) continue;
            taps[d] += int(axis.phases.value), offsets[d] += axis.tap_step;
            wraps = taps[d] >= int(axis.taps.value);
            if (wraps) taps[d] = first_taps[d], offsets[d] = first_offsets[d];
        }
        number_tap();
        // A k-block may end past the last tap, where both factors must be zeros.
        at[0] = wraps ? OUTSIDE : first_channel;
        if (wraps) tap = OUTSIDE;
    }
};
