// How the blocks that share a row pass their totals on. Each block publishes its own. The last of
// each 32 also publishes their sum, a level up, and so on. What comes before a block is a fixed
// choice of those totals, whichever blocks end first, so every run gives the same bits.
#include "device/flags.cu"

constexpr int FAN_IN = 32, TOTAL_WORDS = sizeof(Partials) / 4;
typedef Vector<u32, TOTAL_WORDS> TotalWords;

struct Level {
    u64 *words; // each has 4 bytes of a total, and a flag
    int count;

    DEVICE Level(const Parameters &p, const Row &row)
        : words((u64 *)p.totals + row.index * p.row_totals * TOTAL_WORDS), count(row.splits) {}
    DEVICE void rise() { words += i64(count) * TOTAL_WORDS, count = (count + FAN_IN - 1) / FAN_IN; }

    DEVICE void publish(int index, const Partials &total) const {
#pragma unroll
        for (int w = 0; w < TOTAL_WORDS; w++)
            publish_word(words + i64(index) * TOTAL_WORDS + w,
                         bit_cast<TotalWords>(total).at[w] | 1ull << 32);
    }

    // Adds every `apart`th total from `first` up to `end`, once it is there.
    DEVICE void collect(int first, int end, int apart, Partials &sum) const {
#pragma unroll 1
        for (int index = first; index < end; index += apart) {
            const u64 *const from = words + i64(index) * TOTAL_WORDS;
            u64 seen[TOTAL_WORDS];
            TotalWords total;
#pragma unroll
            for (int w = 0; w < TOTAL_WORDS; w++) seen[w] = peek_word(from + w);
#pragma unroll
            for (int w = 0; w < TOTAL_WORDS; w++)
                total.at[w] = u32(seen[w] ? seen[w] : await_word(from + w));
            sum = merge(sum, bit_cast<Partials>(total));
        }
    }
};

DEVICE Partials merged_in_block(Row &row, Partials own) {
    __syncthreads();
    if constexpr (ACROSS)
        row.merge_rows(own.at);
    else
        own.at[0] = row.merged(own.at[0]);
    return own;
}

DEVICE void publish(const Parameters &p, Row &row, Partials own) {
    Level level(p, row);
#pragma unroll 1
    for (int index = row.split;; index /= FAN_IN, level.rise()) {
        if (row.member == 0) level.publish(index, own);
        if (index % FAN_IN != FAN_IN - 1 || level.count <= FAN_IN) return;
        Partials earlier = no_partials();
        level.collect(index - (FAN_IN - 1) + row.member, index, row.group, earlier);
        own = merge(merged_in_block(row, earlier), own);
    }
}

// The total of all the row's blocks before this one. A sum comes two trips through a busy memory
// system later than its terms, so the nearest LAG sums are passed over for those terms.
DEVICE Partials look_back(const Parameters &p, Row &row) {
    constexpr int LAG = ACROSS ? 0 : 2; // across rows, few threads read each row's totals
    Level level(p, row);
    Partials share = no_partials();
    int reader = row.member; // each level has other warps, so that they wait side by side
#pragma unroll 1
    for (int end = row.split, lag = LAG; end > 0; lag = lag > 0, level.rise()) {
        const int sums = end / FAN_IN > lag ? end / FAN_IN - lag : 0;
        level.collect(sums * FAN_IN + reader, end, row.group, share);
        for (reader -= (lag + 1) * FAN_IN; reader < 0;) reader += row.group;
        end = sums;
    }
    return merged_in_block(row, share);
}
