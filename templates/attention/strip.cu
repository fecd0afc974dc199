// How tensor cores lay out results. A warp holds strips of 16 rows, and a thread two rows of each:
// its element i is in row i / 2 % 2, and column i / 4 * 8 + i % 2 + lane % 4 * 2.
#include "device/online.cu"

DEVICE int column_of(int element) { return element / 4 * 8 + element % 2; }
DEVICE int element_of(int row, int index) { return index / 2 * 4 + 2 * row + index % 2; }
DEVICE int own_column() { return threadIdx.x % 4 * 2; }
DEVICE int accumulator_column(int element) { return column_of(element) + own_column(); }
DEVICE int own_row(int row) { return threadIdx.x % WARP_THREADS / 4 + 8 * row; }

// Sets a row's scores to -inf where the test holds for their column, less own_column().
template <int SCORES, class Test> DEVICE void hide(f32 (&s)[SCORES], int r, const Test &is_hidden) {
#pragma unroll
    for (int i = 0; i < SCORES / 2; i++)
        if (is_hidden(column_of(element_of(r, i)))) s[element_of(r, i)] = -infinity<f32>();
}
