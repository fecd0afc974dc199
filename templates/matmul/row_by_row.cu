// A moe_linear of so few rows that nothing sorts them. A block owns one tile of one row, and
// neighbouring blocks have the same columns of neighbouring rows.
#include "device/fault.cu"
#include "matmul/problem.cu"

struct OwnRow {
    Index row, column;

    DEVICE OwnRow(const Parameters &p, u32 index)
        : row(index % u32(p.m)), column(index / u32(p.m) * TILE_N) {}

    template <class P> DEVICE i64 expert(const P &p) const {
        return load_id<ROUTING>(p, row_offset<ROUTING>(p, row), p.wide_ids);
    }

    template <class P> DEVICE u32 guess_expert(const P &p) const {
        return load_guess((const i32 *)p.arguments[ROUTING].data +
                          row_offset<ROUTING>(p, row) * (1 + p.wide_ids));
    }

    // Waits for the ids. If the row has no expert, it writes the tile's zeros and gives true.
    template <class P> DEVICE bool clear_if_idle(const P &p, int columns = TILE_N) const {
        pdl_wait();
        const i64 id = expert(p);
        if (id >= 0 && id < p.groups) return false;
        if (id != -1 && column + threadIdx.x == 0) report_fault(p, FAULT_EXPERT, id, p.groups);
        Stored<OUT> *const out = data<OUT>(p.arguments) + row_offset<OUT>(p, row);
#pragma unroll 1
        for (Index own = column + threadIdx.x; own < column + columns && own < p.n; own += THREADS)
            if (own % SUMS_AN_OUTPUT == 0)
                store_one(out + column_offset<OUT>(p, own >> GATED), Stored<OUT>{});
        return true;
    }
};
