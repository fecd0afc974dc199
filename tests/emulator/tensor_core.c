#include "tensor_core.h"

#include "plan/tensor_map.h"

#include <math.h>

enum { RANK = 4 }; /* of the templates' TMA instructions */

static float from_bits(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static float from_half(uint32_t half) {
    const uint32_t sign = (half & 0x8000) << 16, rest = (half & 0x7fff) << 13;
    return (half & 0x7c00) == 0x7c00 ? from_bits(sign | 0x7f800000 | rest)
                                     : from_bits(sign | rest) * 0x1p112F;
}

static float from_byte(int type, uint32_t code) {
    if (type == TYPE_S8) return (int8_t)code;
    if (type == TYPE_E5M2) return from_half(code << 8);
    return (code & 0x7f) == 0x7f ? NAN : from_half((code & 0x80) << 8 | (code & 0x7f) << 7) * 256;
}

static int widen(int type, const void *bytes, float *values) {
    if (type >= TYPE_E4M3) {
        for (int i = 0; i < MMA_K_BYTES; i++)
            values[i] = from_byte(type, ((const uint8_t *)bytes)[i]);
        return MMA_K_BYTES;
    }
    uint32_t words[MMA_K_BYTES / 4];
    uint16_t halves[MMA_K_BYTES / 2];
    memcpy(words, bytes, sizeof words);
    memcpy(halves, bytes, sizeof halves);
    const int count = type == TYPE_TF32 ? MMA_K_BYTES / 4 : MMA_K_BYTES / 2;
    for (int i = 0; i < count; i++)
        values[i] = type == TYPE_TF32   ? from_bits(words[i] & 0xffffe000)
                    : type == TYPE_BF16 ? from_bits((uint32_t)halves[i] << 16)
                                        : from_half(halves[i]);
    return count;
}

static float dot(const float *a, const float *b, int count) {
    double sum = 0;
    for (int i = 0; i < count; i++) sum += (double)a[i] * b[i];
    return (float)sum;
}

/* The power of two at or below a finite magnitude. */
static float leading_bit(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return from_bits(bits & 0x7f800000);
}

/* A subnormal takes part with the exponent of the least normal number. */
static float exponent_of(int type, float value) {
    const float least_normal = type == TYPE_E4M3 ? 0x1p-6F : 0x1p-14F, own = leading_bit(value);
    return own > 0 && own < least_normal ? least_normal : own;
}

/* Hopper's sum of fp8 products. The 32 products and the accumulator are aligned to the largest
 * exponent among them, where a product's is the sum of its factors'. Each is truncated to 13 bits
 * below that place, and so is the total below its own. */
static float short_sum(const product *work, const float *a, const float *b, float before) {
    const float exact = before + dot(a, b, MMA_K_BYTES);
    float top = leading_bit(before);
    for (int i = 0; i < MMA_K_BYTES; i++) {
        const float place = exponent_of(work->a_type, a[i]) * exponent_of(work->b_type, b[i]);
        if (place > top) top = place;
    }
    if (!isfinite(exact) || top == 0) return exact;
    const float to_units = 0x1p13F / top;
    int32_t units = (int32_t)(before * to_units);
    for (int i = 0; i < MMA_K_BYTES; i++) units += (int32_t)(a[i] * b[i] * to_units);
    const float total = (float)units / to_units;
    uint32_t bits;
    memcpy(&bits, &total, sizeof bits);
    return from_bits(bits & ~0x3ffU);
}

float tensor_dot(int type, const void *a, const void *b) {
    float left[MMA_K_BYTES], right[MMA_K_BYTES];
    widen(type, a, left);
    return dot(left, right, widen(type, b, right));
}

unsigned tensor_fma_pair(int type, unsigned a, unsigned b, unsigned c) {
    const unsigned words[MMA_K_BYTES / 4] = {a, b, c};
    float values[MMA_K_BYTES / 2];
    uint16_t halves[2];
    widen(type, words, values);
    for (int i = 0; i < 2; i++)
        element_store(type == TYPE_F16 ? KILN_F16 : KILN_BF16, &halves[i],
                      (double)values[i] * values[2 + i] + values[4 + i]);
    return halves[0] | (unsigned)halves[1] << 16;
}

/* A swizzle of 128, 64 or 32 bytes, as the hardware has it: on the address itself. */
static char *swizzled(const machine *view, unsigned address, unsigned width) {
    return view->shared + (address ^ (address >> 3 & (width - VECTOR_BYTES)));
}

static char *async_view(const machine *view, const char *local) {
    return view->async_shared + (local - view->shared);
}

static void require_published(const machine *view, const char *local, size_t bytes) {
    if (memcmp(local, async_view(view, local), bytes) != 0)
        view->fail("hands TMA or wgmma shared memory that was written with no proxy fence");
}

static unsigned box_bytes(const tensor_map *map) {
    return (unsigned)(map->swizzle_bytes * map->box[1] * map->box[2] * map->box[3]);
}

void tensor_check_published(machine *view, const void *description, unsigned address) {
    require_published(view, view->shared + address, box_bytes(description));
}

static bool is_encodable(const tensor_map *map, int64_t size) {
    bool valid =
        !map->im2col && map->data.offset % TMA_ALIGNMENT == 0 && map->rank == RANK &&
        (map->swizzle_bytes == 128 || map->swizzle_bytes == 64 || map->swizzle_bytes == 32) &&
        map->box[0] * size == map->swizzle_bytes;
    for (int axis = 0; axis < RANK; axis++)
        valid = valid && map->extents[axis] > 0 && map->extents[axis] <= (int64_t)1 << 32 &&
                map->box[axis] > 0 && map->box[axis] <= 256 &&
                (axis == 0 || tma_takes_stride(map->strides[axis - 1]));
    return valid;
}

static int64_t element_bytes(const tensor_map *map) {
    return map->type == TMA_TF32 ? 4 : 1 << (map->type - TMA_U8);
}

void tensor_move_box(machine *view, const void *description, const int *corner, unsigned address,
                     int storing, unsigned *bytes) {
    const tensor_map *map = description;
    const int64_t size = element_bytes(map);
    if (!is_encodable(map, size) || address % 1024 != 0 || corner[0] * size % TMA_ALIGNMENT != 0) {
        view->fail("moves a box that TMA would refuse");
        return;
    }
    *bytes = box_bytes(map);
    for (unsigned at = 0; at < *bytes; at += (unsigned)size) {
        int64_t rest = at / size, global = map->data.offset;
        bool inside = true;
        for (int axis = 0; axis < RANK; rest /= map->box[axis++]) {
            const int64_t index = corner[axis] + rest % map->box[axis];
            inside = inside && index >= 0 && index < map->extents[axis];
            global += index * (axis ? map->strides[axis - 1] : size);
        }
        char *const local = swizzled(view, address + at, (unsigned)map->swizzle_bytes),
                    *const far = (char *)(uintptr_t)global;
        if (!storing) memset(local, 0, (size_t)size);
        if (inside && view->allows(far, (unsigned)size, storing))
            memcpy(storing ? far : local, storing ? local : far, (size_t)size);
    }
    if (!storing) memcpy(view->async_shared + address, view->shared + address, *bytes);
}

static bool can_walk(const tensor_map *map, const int *corner, const int *offsets) {
    const im2col_walk *walk = &map->walk;
    const int64_t size = element_bytes(map), range = 1 << im2col_bits(map->rank);
    bool valid = map->im2col && map->data.offset % TMA_ALIGNMENT == 0 &&
                 map->swizzle_bytes == LINE_BYTES && walk->channels * size == LINE_BYTES &&
                 corner[0] * size % TMA_ALIGNMENT == 0;
    for (int axis = 1; axis < map->rank; axis++)
        valid = valid && tma_takes_stride(map->strides[axis - 1]);
    for (int d = 0; d < map->rank - 2; d++)
        valid = valid && walk->steps[d] > 0 && walk->steps[d] <= IM2COL_MOST_STEP &&
                min_i64(walk->lower[d], walk->upper[d]) >= -range / 2 &&
                max_i64(walk->lower[d], walk->upper[d]) < range / 2 && offsets[d] >= 0 &&
                offsets[d] < range && corner[d + 1] >= walk->lower[d] &&
                corner[d + 1] < map->extents[d + 1] + walk->upper[d];
    return valid;
}

void tensor_load_windows(machine *view, const void *description, int rank, const int *corner,
                         const int *offsets, unsigned address, unsigned *bytes) {
    const tensor_map *map = description;
    const int64_t size = element_bytes(map);
    if (map->rank != rank || !can_walk(map, corner, offsets) || address % 1024 != 0) {
        view->fail("loads windows that TMA would refuse");
        return;
    }
    int at[TMA_MAX_RANK];
    memcpy(at, corner, (size_t)rank * sizeof *at);
    for (*bytes = 0; *bytes < (unsigned)map->walk.pixels * LINE_BYTES; *bytes += LINE_BYTES) {
        int64_t pixel = map->data.offset;
        bool inside = true;
        for (int axis = 1; axis < rank; axis++) {
            const int64_t index = at[axis] + (axis + 1 < rank ? offsets[axis - 1] : 0);
            inside = inside && index >= 0 && index < map->extents[axis];
            pixel += index * map->strides[axis - 1];
        }
        for (int64_t i = 0; i < map->walk.channels; i++) {
            char *const local = swizzled(view, address + *bytes + (unsigned)(i * size), LINE_BYTES);
            const char *const far = (const char *)(uintptr_t)(pixel + (at[0] + i) * size);
            memset(local, 0, (size_t)size);
            if (inside && at[0] + i >= 0 && at[0] + i < map->extents[0] &&
                view->allows(far, (unsigned)size, false))
                memcpy(local, far, (size_t)size);
        }
        int d = 0;
        for (; d < rank - 2; d++) {
            at[d + 1] += map->walk.steps[d];
            if (at[d + 1] < map->extents[d + 1] + map->walk.upper[d]) break;
            at[d + 1] = (int)map->walk.lower[d];
        }
        at[rank - 1] += d == rank - 2;
    }
    memcpy(view->async_shared + address, view->shared + address, *bytes);
}

/* One row's 32 bytes of k. */
static int read_row(const machine *view, int type, unsigned long long description, int k_major,
                    unsigned row, float *values) {
    const unsigned start = (description & 0x3fff) * 16, leading = (description >> 16 & 0x3fff) * 16;
    const unsigned eight_lines = (description >> 32 & 0x3fff) * 16;
    char bytes[MMA_K_BYTES];
    for (unsigned at = 0; at < MMA_K_BYTES; at += k_major ? 16 : 2) {
        const unsigned line = k_major ? row : at / 2;
        const unsigned within = k_major ? at : row / 64 * leading + row % 64 * 2;
        const char *from = swizzled(
            view, start + line / 8 * eight_lines + line % 8 * LINE_BYTES + within, LINE_BYTES);
        if (at == 0) require_published(view, from, 2); /* a sample, to keep the emulator quick */
        if (k_major)
            memcpy(bytes + at, from, 16);
        else
            memcpy(bytes + at, from, 2);
    }
    return widen(type, bytes, values);
}

static void accumulate(const product *work, unsigned index, const float *a, const float *b,
                       int count) {
    if (work->a_type == TYPE_S8) {
        uint32_t *sum = (uint32_t *)work->accum + index; /* which wraps */
        *sum = (work->accumulate ? *sum : 0) + (uint32_t)(int32_t)dot(a, b, count);
        return;
    }
    float *sum = (float *)work->accum + index;
    const float before = work->accumulate ? *sum : 0;
    *sum = work->a_type >= TYPE_E4M3 ? short_sum(work, a, b, before) : before + dot(a, b, count);
}

void tensor_multiply(machine *view, const product *work) {
    const unsigned lane = view->thread % 32, first_row = view->thread % 128 / 32 * 16 + lane / 4;
    float a[2][MMA_K_BYTES], b[MMA_K_BYTES];
    for (unsigned half = 0; half < 2; half++) {
        if (work->held_a)
            widen(work->a_type, (const char *)work->held_a + (size_t)half * MMA_K_BYTES, a[half]);
        else
            read_row(view, work->a_type, work->a, work->a_k_major, first_row + 8 * half, a[half]);
    }
    for (unsigned i = 0; i < (unsigned)work->columns / 4; i++) {
        const int count = read_row(view, work->b_type, work->b, work->b_k_major,
                                   i / 2 * 8 + lane % 4 * 2 + i % 2, b);
        for (unsigned half = 0; half < 2; half++)
            accumulate(work, i / 2 * 4 + 2 * half + i % 2, a[half], b, count);
    }
}
