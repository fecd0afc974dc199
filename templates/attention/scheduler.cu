// Which tiles a block of a persistent kernel takes, turn by turn.
#include "attention/problem.cu"

// A block takes tiles two at a time, or else the grid runs through them forwards and backwards in
// turn. Either way, costs that fall along the way even out.
DEVICE int tile_index(const Parameters &p, int turn) {
    const int block = blockIdx.x, blocks = gridDim.x;
    if (p.order == IN_PAIRS) return 2 * (turn / 2 * blocks + block) + turn % 2;
    return turn * blocks + (turn % 2 ? blocks - 1 - block : block);
}
