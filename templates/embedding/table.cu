// Moving one unit, UNIT_BYTES of a row, between a table and a list of rows.
#include "device/memory.cu"
#include "device/space.cu"

typedef Bits<UNIT_BYTES> Unit;

// The ids, the tensor that is read, and the one that is written.
enum { IDS, SOURCE, TARGET, TENSORS };
constexpr int TABLE = SCATTER ? TARGET : SOURCE, LIST = SCATTER ? SOURCE : TARGET;

enum { REPORT, ZERO, CLAMP };       // RULE
enum { I32 = 6, U32 = 7, I64 = 8 }; // as kiln_dtype

// One store fills the host's record, so racing threads leave a whole one.
struct Reporter {
    i64 *record;
    i64 source;
};

struct Table {
    void *data[TENSORS];
    i64 rows, row_stride;
    Reporter reporter;
};

DEVICE i64 load_id(const Table &table, int type, i64 offset) {
    if (type == I64) return load_one((const i64 *)table.data[IDS] + offset);
    const u32 bits = load_one((const u32 *)table.data[IDS] + offset);
    return type == I32 ? i64(i32(bits)) : i64(bits);
}

// The row that an id stands for, or -1. Only the thread with a row's first unit reports.
DEVICE i64 row_of(const Table &table, i64 id, bool first_unit) {
    if (u64(id) < u64(table.rows)) return id;
    if (RULE == CLAMP && table.rows > 0) return id < 0 ? 0 : table.rows - 1;
    if (RULE != ZERO && first_unit)
        store(table.reporter.record, Vector<i64, 2>{{id, table.reporter.source}});
    return -1;
}

DEVICE Unit read_unit(const Table &table, i64 row, i64 in_row, i64 in_list) {
    const Unit *source = (const Unit *)table.data[SOURCE];
    if (SCATTER) return load_bits<UNIT_BYTES>(source + in_list);
    if (row < 0) return Unit{};
    return load_bits<UNIT_BYTES>(source + row * table.row_stride + in_row);
}

DEVICE void write_unit(const Table &table, i64 row, i64 in_row, i64 in_list, Unit unit) {
    Unit *target = (Unit *)table.data[TARGET];
    if (!SCATTER)
        store_bits<UNIT_BYTES>(target + in_list, unit);
    else if (row >= 0)
        store_bits<UNIT_BYTES>(target + row * table.row_stride + in_row, unit);
}
