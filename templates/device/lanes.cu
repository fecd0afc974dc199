// How a warp's lanes exchange values of whole words. The whole warp calls each function.
#include "device/params.h"

// `lane` counts among `width` neighbouring lanes.
template <class T> DEVICE T from_lane(const T &value, int lane, int width = WARP_THREADS) {
    auto words = bit_cast<Vector<u32, sizeof(T) / 4>>(value);
#pragma unroll
    for (u32 &word : words.at) word = __shfl_sync(~0u, word, lane, width);
    return bit_cast<T>(words);
}

// The sum of this lane's value and those of the lanes before it.
template <class T, class Add> DEVICE T scan_lanes(T own, const Add &add) {
    const int lane = threadIdx.x % WARP_THREADS;
#pragma unroll
    for (int apart = 1; apart < WARP_THREADS; apart *= 2) {
        const T before = from_lane(own, greater(lane - apart, 0));
        if (lane >= apart) own = add(own, before);
    }
    return own;
}
