// Launches a kernel whose workgroups wait for each other, and checks what they exchanged.
#include <hip/hip_runtime.h>

#include "orders.h"

constexpr int GROUPS = 5;

// What cooperative groups call for `grid_group::sync`.
extern "C" __device__ void __ockl_grid_sync();

extern "C" __global__ void exchange(int *written, int *read, int turn) {
    written[blockIdx.x] = turn + blockIdx.x;
    __ockl_grid_sync();
    read[blockIdx.x] = written[(blockIdx.x + 1) % GROUPS];
}

static int *written, *received;

static long carry_out(const char *, long launches) {
    for (int turn = 0; turn < launches; turn++) {
        void *arguments[] = {&written, &received, &turn};
        CHECK(!hipLaunchCooperativeKernel(reinterpret_cast<void *>(exchange), GROUPS, 64, arguments, 0, nullptr));
        CHECK(!hipDeviceSynchronize());
        for (int group = 0; group < GROUPS; group++) CHECK(received[group] == turn + (group + 1) % GROUPS);
    }
    return 0;
}

int main() {
    CHECK(!hipHostMalloc(&written, GROUPS * sizeof(int)) && !hipHostMalloc(&received, GROUPS * sizeof(int)));
    obey(carry_out);
    puts("ok");
}
