// A row group: the threads that share a row. They are `group` neighbouring threads in each of
// `splits` neighbouring blocks. With INTERLEAVED, neighbouring threads belong to neighbouring rows.
#include "device/cluster.cu"
#include "device/space.cu"
#include "device/totals.cu"

typedef Either<WIDE, i64, i32> Index;

struct RowGroup {
    Index index;
    bool spare; // it repeats the last row group, so that it can join in shuffles and barriers
    int member, group, split, splits, shift;
    int turn; // merges so far

    DEVICE RowGroup(const RowGroups &groups, Index block)
        : group(int(groups.group)), splits(int(groups.splits.value)), shift(int(groups.shift)),
          turn(0) {
        const int high = threadIdx.x >> shift, low = threadIdx.x - (high << shift);
        split = int(divmod(block, groups.splits));
        member = INTERLEAVED ? high : low;
        index = block * Index(groups.per_block) + (INTERLEAVED ? low : high);
        spare = index >= Index(groups.count);
        if (spare) index = Index(groups.count) - 1;
        if constexpr (CLUSTERED) {
            if (threadIdx.x < 2) mbarrier_init(barriers() + threadIdx.x, 1);
            cluster_arrive_relaxed();
        }
    }

    // Shared memory holds two barriers, then the slots.
    static DEVICE u64 *barriers() { return (u64 *)shared_memory(); }

    DEVICE bool leads() const { return member == 0 && (!CLUSTERED || split == 0); }

    // Merges over the group, or with CLUSTERED the whole row group; every member gets the result.
    // All threads call it. Where T differs between calls, BYTES is the size of the largest.
    template <int BYTES = 0, class T> DEVICE T merged(T value) {
        static_assert(sizeof(T) <= ROW_PARTIAL_BYTES, "row_shared_bytes leaves no room for it");
        // Turns take alternate slots, so one barrier is enough for each.
        constexpr int PITCH = BYTES ? BYTES / sizeof(T) : 1;
        T *const slots = (T *)(shared_memory() + ROW_BARRIER_BYTES) + turn % 2 * PITCH;
        if constexpr (SAME_ORDER)
            value = merged_as_along<2 * PITCH>(value, slots);
        else if constexpr (INTERLEAVED)
            value = merged_across<2 * PITCH>(value, slots);
        else
            value = merged_along<2 * PITCH>(value, slots);
        turn++;
        return value;
    }

    // The same for the N rows of a vector, with ACROSS. One thread merges each of the block's rows,
    // so the slots are [warp or member][row]. Two calls need a barrier between them, or different
    // halves of the slots.
    template <class T, int N> DEVICE void merge_rows(T (&rows)[N], int half = 0) const {
        const int threads = blockDim.x, groups = 1 << shift,
                  apart = shift < 5 ? WARP_THREADS : groups;
#pragma unroll
        for (int mask = WARP_THREADS / 2; mask > 0; mask /= 2) {
            if (mask < groups) break;
#pragma unroll
            for (int i = 0; i < N; i++) rows[i] = merge(rows[i], shuffle(rows[i], mask));
        }
        if (apart == threads) return;
        T *const slots = (T *)(shared_memory() + ROW_BARRIER_BYTES) + half * N * threads;
        const int own = threadIdx.x & (groups - 1), count = N * groups,
                  wide = shift < 5 ? 5 : shift;
        if (int(threadIdx.x & (apart - 1)) == own) {
#pragma unroll
            for (int i = 0; i < N; i++)
                slots[(threadIdx.x >> wide) * count + i * groups + own] = rows[i];
        }
        __syncthreads();
#pragma unroll 1
        for (int row = threadIdx.x; row < count; row += threads) {
            T all = slots[row];
#pragma unroll 4
            for (int part = 1; part < threads >> wide; part++)
                all = merge(all, slots[part * count + row]);
            slots[row] = all;
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < N; i++) rows[i] = slots[i * groups + own];
    }

    template <int STEP, class T> DEVICE T merged_along(T value, T *slots) {
        value = merge_lanes(value, 1, group);
        if (!CLUSTERED && group <= WARP_THREADS) return value;
        const int lane = threadIdx.x % WARP_THREADS, warp = threadIdx.x / WARP_THREADS;
        int warps = group / WARP_THREADS;
        if constexpr (CLUSTERED) {
            u64 *const barrier = barriers() + turn % 2;
            if (turn == 0) cluster_wait();
            if (lane < splits)
                st_async(value, slots + STEP * (split * warps + warp), barrier, lane);
            warps *= splits;
            if (threadIdx.x == 0) mbarrier_arrive_expect_tx(barrier, warps * sizeof(T));
            mbarrier_wait_cluster(barrier, turn / 2 % 2);
        } else {
            if (lane == 0) slots[STEP * warp] = value;
            __syncthreads();
            slots += STEP * (warp - member / WARP_THREADS);
        }
        value = lane < warps ? slots[STEP * lane] : T::identity();
#pragma unroll 1
        for (int other = lane + WARP_THREADS; CLUSTERED && other < warps; other += WARP_THREADS)
            value = merge(value, slots[STEP * other]);
        return merge_lanes(value, 1, WARP_THREADS);
    }

    // It merges the same pairs as merged_along: 16, 8, 4, 2 and 1 apart, and then 512 down to 32.
    template <int STEP, class T> DEVICE T merged_as_along(T value, T *slots) {
        T *const own = slots + STEP * threadIdx.x;
        bool merges = true;
        *own = value;
#pragma unroll 1
        for (int level = 0; level < (group > WARP_THREADS ? 10 : 5); level++) {
            const int apart = (level < 5 ? 16 : 512 << 5) >> level;
            if (apart < group) __syncthreads();
            merges &= !(member & apart);
            if (merges && (apart < group || level >= 5))
                *own = value = merge(value, member + apart < group ? own[STEP * (apart << shift)]
                                                                   : T::identity());
        }
        __syncthreads();
        return own[-STEP * (member << shift)];
    }

    template <int STEP, class T> DEVICE T merged_across(T value, T *slots) {
        const int threads = blockDim.x, apart = shift < 5 ? WARP_THREADS : 1 << shift;
        value = merge_lanes(value, 1 << shift, WARP_THREADS);
        if (apart == threads) return value;
        slots[STEP * threadIdx.x] = value;
        __syncthreads();
        // A row's lanes share out the warps' results.
        const int first = threadIdx.x & (apart - 1), lanes = apart >> shift;
        value = T::identity();
#pragma unroll 1
        for (int other = first + (first >> shift) * apart; other < threads; other += lanes * apart)
            value = merge(value, slots[STEP * other]);
        return merge_lanes(value, 1 << shift, WARP_THREADS);
    }
};
