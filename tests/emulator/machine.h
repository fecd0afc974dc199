/* What an emulated kernel sees of the emulator. Both the shim (C++) and the scheduler (C) read
 * this. */
#pragma once

enum { SCOPE_WARP, SCOPE_BLOCK, SCOPE_CLUSTER };
enum { WARP_LANES = 32 };

typedef struct machine {
    /* Of the thread that is running. */
    unsigned thread, block;
    char *shared;
    unsigned long long *lanes; /* its warp's two rounds of WARP_LANES values, for shuffles */
    unsigned *round;

    unsigned threads, blocks, cluster;
    unsigned long shared_pitch; /* from one block's shared memory to the next one's in a cluster */
    /* Zero, with the failure noted, when the call does not own these bytes. */
    int (*allows)(const void *address, unsigned bytes, int writing);
    void (*barrier)(int scope);
} machine;
