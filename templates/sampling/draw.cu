// Draws a token from each row of logits. A block, or a cluster, owns a row.
//
// Each token has a weight and an exponentially distributed number, and the one with the largest
// quotient is a fair draw. One pass bounds each thread's quotients, and only the tokens of the few
// threads that may win are looked at again.
//
// Every filter keeps the tokens up to some place in their order. Top-k finds that place by
// counting. Top-p tests only the winner, by the weight before it; if that fails, the tokens before
// it race again, with the same numbers. Where rounding could decide, weights add up as integers, so
// no result depends on the tile or the batch.
#pragma slot constants

#include "sampling/params.h"

#include "device/atomic.cu"
#include "device/order.cu"
#include "device/row.cu"

typedef Stored<LOGITS> Logit;

// A place in the tokens' order. No NaN or -inf comes before the identity, which is the end.
struct Place {
    f32 logit;
    u32 id;
    static DEVICE Place identity() { return {-infinity<f32>(), 0}; }
};
static_assert(sizeof(Place) == LISTED_BYTES, "the host gives other shared memory");
DEVICE bool precedes(Place a, Place b) {
    return (a.logit > b.logit) | (a.logit == b.logit & a.id < b.id);
}
DEVICE Place merge(Place a, Place b) { return precedes(b, a) ? b : a; }

struct Latest : Place {
    static DEVICE Latest identity() { return {{infinity<f32>(), 0}}; }
};
DEVICE Latest merge(Latest a, Latest b) { return precedes(a, b) ? b : a; }

// Two places that k tokens come no later than: by all warps' counts, and by those of any one block.
struct Bounds {
    Latest of_row;
    Place of_block;
    static DEVICE Bounds identity() { return {Latest::identity(), Place::identity()}; }
};
DEVICE Bounds merge(Bounds a, Bounds b) {
    return {merge(a.of_row, b.of_row), merge(a.of_block, b.of_block)};
}

struct Tally {
    static constexpr int PIVOTS = 4;
    u32 before[PIVOTS];
    static DEVICE Tally identity() { return {}; }
};
DEVICE Tally merge(Tally a, Tally b) {
#pragma unroll
    for (int i = 0; i < Tally::PIVOTS; i++) a.before[i] += b.before[i];
    return a;
}

template <class T> struct Weights {
    T before[2];
    static DEVICE Weights identity() { return {}; }
};
template <class T> DEVICE Weights<T> merge(Weights<T> a, Weights<T> b) {
    return {{a.before[0] + b.before[0], a.before[1] + b.before[1]}};
}

// In shared memory, since the registers are full.
struct Filters {
    f32 share, least_weight;
    int k;
    u32 passed; // the tokens that have asked for a place in the list
};
static_assert(sizeof(Filters) == FILTERS_BYTES, "the host gives other shared memory");

typedef Place Runner; // with a quotient for its logit
template <int N> using Logits = Vector<Logit, N>;

struct Sampler {
    const Parameters &p;
    Row &row;
    f32 scales[2]; // their product is log2(e) / temperature
    u64 stream;
    Place best, own_best; // of the row, and of this thread's tokens
    f32 score;            // bounds the log2 of their quotients, if own_best had a weight of 1
    int last_chunk = -1;
    int listed = -1; // the tokens in the block's list, once that stands for its part of the row

    template <int I> DEVICE Stored<I> setting(Stored<I> otherwise) const {
        return p.arguments[I].data ? load_one(row.own<I>()) : otherwise;
    }

    DEVICE Place token(u32 id) const {
        return {convert<f32>(row.take<LOGITS, 1>(Index(id)).at[0]), id};
    }
    static DEVICE Filters &filters() { return *(Filters *)(shared_memory() + ROW_BARRIER_BYTES); }
    DEVICE Place *list() const { return (Place *)(shared_memory() + p.list_offset); }

    // Reads a chunk, and gives a function that visits its tokens.
    DEVICE auto read_chunk(Index first) const {
        Chunk<Logits> chunk;
        row.for_vectors(first, chunk, [&](auto &lanes, Position at) {
            lanes = row.take<LOGITS, sizeof(lanes) / sizeof(Logit)>(at.column);
        });
        return [this, first, chunk](const auto &visit) {
            row.for_vectors(first, chunk, [&](auto &lanes, Position at) {
#pragma unroll
                for (int i = 0; i < int(sizeof(lanes) / sizeof(Logit)) && at.inside; i++)
                    visit(Place{convert_lane<f32>(lanes, i), u32(at.column) + i});
            });
        };
    }
    template <class Visit> DEVICE void for_listed(const Visit &visit) const {
#pragma unroll 1
        for (int i = threadIdx.x; i < listed; i += blockDim.x) visit(list()[i]);
    }
    // Backwards, since what the survey read last is likeliest to be in the L2 cache.
    template <class Visit> DEVICE void for_tokens(const Visit &visit) const {
        for_listed(visit);
#pragma unroll 1
        for (int first = last_chunk; first >= 0 && listed < 0;
             first -= row.splits * UNROLL * row.group)
            read_chunk(first)(visit);
    }

    // Over the row. A block merges its warps' totals before it sends any to its cluster, since
    // messages from all warps take several times as long.
    template <class Total> DEVICE Total merged(Total own) {
        constexpr int PITCH = ROW_PARTIAL_BYTES / sizeof(Total);
        const int lane = threadIdx.x % WARP_THREADS, warps = blockDim.x / WARP_THREADS,
                  turn = row.turn++;
        Total *const slots =
            (Total *)(&filters() + 1) + turn % 2 * (warps + PORTABLE_CLUSTER) * PITCH;
        own = merge_lanes(own, 1, WARP_THREADS);
        if (lane == 0) slots[threadIdx.x / WARP_THREADS] = own;
        __syncthreads();
        if (!CLUSTERED || threadIdx.x < WARP_THREADS)
            own = merge_lanes(lane < warps ? slots[lane] : Total::identity(), 1, WARP_THREADS);
        if constexpr (CLUSTERED) {
            u64 *const barrier = row.barriers() + turn % 2;
            if (turn == 0) cluster_wait();
            if (threadIdx.x < row.splits) st_async(own, slots + warps + row.split, barrier, lane);
            if (threadIdx.x == 0) mbarrier_arrive_expect_tx(barrier, row.splits * sizeof(Total));
            mbarrier_wait_cluster(barrier, turn / 2 % 2);
            const int split = lane % PORTABLE_CLUSTER;
            own = split < row.splits ? slots[warps + split] : Total::identity();
            own = merge_lanes(own, 1, PORTABLE_CLUSTER);
        }
        return own;
    }

    // Gives a place that at least k tokens come before, or the end: each warp vouches for its share
    // of them with its threads' best. A block lists those tokens, if it has room.
    DEVICE Place narrow(u32 k) {
        const u32 lane = threadIdx.x % WARP_THREADS, warps = blockDim.x / WARP_THREADS;
        u32 *const count = &filters().passed, rank = 0;
        if (k > blockDim.x * row.splits) return Place::identity();
#pragma unroll 4
        for (int mask = 1; mask < WARP_THREADS; mask++)
            rank += precedes(shuffle(own_best, mask), own_best);
        const auto share_among = [&](u32 all) {
            return k > all * WARP_THREADS ? Latest{Place::identity()}
                   : rank * all < k       ? Latest{own_best}
                                          : Latest::identity();
        };
        const Place of_warp = merge_lanes(share_among(warps), 1, WARP_THREADS);
        if (lane == 0) list()[threadIdx.x / WARP_THREADS] = of_warp;
        __syncthreads();
        const Bounds bounds =
            merged(Bounds{share_among(warps * row.splits),
                          merge_lanes(Latest{list()[lane % warps]}, 1, WARP_THREADS)});
        Place end = merge(Place(bounds.of_row), bounds.of_block);
        end.id += precedes(end, Place::identity());
        if (precedes(own_best, end))
            for_tokens([&](Place each) {
                const u32 at = precedes(each, end) ? atomic_add_shared(count, 1u) : ~0u;
                if (at < u32(p.list_length)) list()[at] = each;
            });
        __syncthreads();
        if (*count <= p.list_length) listed = *count;
        return end;
    }

    // Places have numbers, which rise in their order.
    DEVICE u64 number_of(Place place) const {
        return (u64(LAST_KEY<Logit> - ordered_key(convert<Logit>(place.logit))) << p.index_bits) +
               place.id;
    }
    DEVICE Place place_of(u64 number) const {
        const u32 key = u32(number >> p.index_bits);
        return {convert<f32>(value_of_key<Logit>(LAST_KEY<Logit> - key)),
                u32(number - (u64(key) << p.index_bits))};
    }

    // The place that just k tokens come before, or the end. Fewer come before `low`.
    DEVICE Place find_cut(u32 k) {
        u64 low = number_of(best), high = number_of(narrow(k));
#pragma unroll 1
        while (high - low > 1) {
            const u64 apart = (high - low + Tally::PIVOTS) / (Tally::PIVOTS + 1);
            const auto pivot = [&](int i) {
                return low + i * apart < high ? low + i * apart : high;
            };
            Place pivots[Tally::PIVOTS];
#pragma unroll
            for (int i = 0; i < Tally::PIVOTS; i++) pivots[i] = place_of(pivot(i + 1));
            Tally counts = Tally::identity();
            for_tokens([&](Place each) {
#pragma unroll
                for (int i = 0; i < Tally::PIVOTS; i++)
                    counts.before[i] += precedes(each, pivots[i]);
            });
            counts = merged(counts);
            int passed = 0, reached = 0;
#pragma unroll
            for (const u32 count : counts.before) passed += count < k, reached += count <= k;
            if (reached > passed) return place_of(pivot(reached));
            const u64 next = pivot(passed);
            high = pivot(passed + 1), low = next;
        }
        return place_of(high);
    }

    DEVICE f32 log2_of_ratio(f32 logit, f32 other) const {
        return (logit - other) * scales[0] * scales[1];
    }
    // The minimum turns the NaN of two infinities into 0.
    DEVICE f32 weight_of(f32 logit) const {
        return ex2_approx(fmin(log2_of_ratio(logit, best.logit), 0.0f));
    }
    DEVICE u32 random_word(u32 id) const { return u32(stream_number(stream, id) >> 32); }

    // Sets own_best and score. The exponential number is above the uniform one that it comes from,
    // and the bits of an f32 are a little under 2^23 * (127 + its log2).
    DEVICE void survey(bool draws) {
        constexpr f32 ROUNDING = 0x1p-15f; // of a score
        own_best = Place::identity(), score = -infinity<f32>();
        row.for_chunks([&](Index first) {
            const auto in_chunk = read_chunk(last_chunk = int(first));
            const f32 before = own_best.logit;
            in_chunk([&](Place each) { // ids rise, but for a ragged row's head and tail
                if (RAGGED ? precedes(each, own_best) : each.logit > own_best.logit)
                    own_best = each;
            });
            if (!draws) return;
            score += log2_of_ratio(before, own_best.logit) + ROUNDING;
            in_chunk([&](Place each) {
                const f32 word = f32(random_word(each.id) & ~1u); // the last bit costs a step
                score = fmax(score, fma(f32(bit_cast<i32>(word)), -0x1p-23f,
                                        log2_of_ratio(each.logit, own_best.logit)));
            });
        });
        score = own_best.logit == infinity<f32>() ? 64 : score + (127 + 32 + 0.01f);
    }

    DEVICE Runner runner(Place each, Place cut) const {
        const f32 weight = weight_of(each.logit);
        if (!precedes(each, cut) || weight == 0 ||
            (weight < filters().least_weight && each.id != best.id))
            return Runner::identity();
        const f32 uniform = fmin((f32(random_word(each.id)) + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
        return {quotient(weight, -log1p(-uniform)), each.id};
    }

    // The first of the tokens in a lane's vectors, which the whole warp shares out.
    DEVICE Runner race_lane(int owner, Place cut) const {
        const int lane = threadIdx.x % WARP_THREADS,
                  start = __shfl_sync(~0u, int(row.first_chunk()), owner);
        Runner first = Runner::identity();
#pragma unroll 1
        for (int n = lane / WIDTH;; n += WARP_THREADS / WIDTH) {
            const int vector = start + (n / UNROLL * UNROLL * row.splits + n % UNROLL) * row.group;
            if (vector >= row.vectors) return first;
            first = merge(first, runner(token(row.head + vector * WIDTH + lane % WIDTH), cut));
        }
    }

    // Gives the winner among the tokens before `cut`. Where filters may have taken out the tokens
    // behind the best scores, the row's best tokens set the pace.
    DEVICE u32 race(Place cut) {
        if (!precedes(own_best, cut)) own_best = Place::identity(); // cuts only move forward
        Runner first = runner(own_best, cut);
        for_listed([&](Place each) { first = merge(first, runner(each, cut)); });
        if (RAGGED && listed < 0 && threadIdx.x < row.head + row.tail) {
            const u32 id = threadIdx.x + (threadIdx.x < row.head ? 0 : row.vectors * WIDTH);
            first = merge(first, runner(token(id), cut));
        }
        if (precedes(cut, Place::identity()) || filters().least_weight > 0) first = merged(first);
        Runner hope = {weight_of(own_best.logit) * ex2_approx(fmin(score, 64.0f)),
                       threadIdx.x % WARP_THREADS};
#pragma unroll 1
        while (listed < 0) {
            first = merge_lanes(first, 1, WARP_THREADS);
            const Runner next = merge_lanes(hope, 1, WARP_THREADS);
            if (!(next.logit > fmax(first.logit, 0.0f))) break;
            first = merge(first, race_lane(next.id, cut));
            if (next.id == hope.id) hope.logit = 0;
        }
        return merged(first).id;
    }

    template <class T> DEVICE Weights<T> weigh(Place near, Place far, f32 unit) {
        Weights<T> own = Weights<T>::identity();
        for_tokens([&](Place each) {
            const T weight = T(weight_of(each.logit) * unit);
            if (precedes(each, near)) own.before[0] += weight;
            if (precedes(each, far)) own.before[1] += weight;
        });
        return merged(own);
    }

    // Whether the tokens before `near` have less than top-p's share of those before `far`. Sums of
    // f32 take half as long, and decide unless the integers might disagree with them.
    DEVICE bool is_in_nucleus(Place near, Place far) {
        const Weights<f32> rough = weigh<f32>(near, far, 1);
        const f32 gap = rough.before[0] - rough.before[1] * filters().share;
        if (fabs(gap) > rough.before[1] * 0x1p-22f * f32(i32(p.rounding))) return gap < 0;
        const f32 unit = bit_cast<f32>(u32(127 + 63 - p.index_bits) << 23);
        const Weights<u64> exact = weigh<u64>(near, far, unit);
        return f64(exact.before[0]) < f64(exact.before[1]) * filters().share;
    }

    DEVICE u32 draw() {
        const int k = setting<TOP_K>(0);
        const f32 temperature = setting<TEMPERATURE>(1);
        const Filters given = {setting<TOP_P>(1), setting<MIN_P>(0), k, 0};
        const bool draws = temperature > 0 && k != 1 && !(given.share <= 0);
        if (threadIdx.x == 0) filters() = given;
        stream = row_stream(setting<SEED>(0), setting<OFFSET>(0));
        scales[0] = temperature < 0x1p-64f ? 0x1p64f : 1; // so that neither factor is 0 or inf
        scales[1] = fmax(LOG2_E / (temperature * scales[0]), 0x1p-149f);
        survey(draws);
        best = merged(own_best);
        if (!draws || best.logit == -infinity<f32>()) return best.id;

        const Place kept =
            filters().k > 1 && filters().k < p.length ? find_cut(filters().k) : Place::identity();
#pragma unroll 1
        for (Place cut = kept;;) {
            const u32 winner = race(cut);
            if (!(filters().share < 1) || winner == best.id) return winner;
            cut = token(winner);
            if (is_in_nucleus(cut, kept)) return winner;
        }
    }
};

KERNEL(THREADS, 1) sampling_draw(const __grid_constant__ Parameters p) {
    Row row(p);
    row.prefetch_first_chunk<1 << LOGITS>();
    pdl_sync();
    const u32 id = Sampler{p, row}.draw();
    if (row.leads()) store_one(row.own<DRAWN>(), i64(id));
}
