// Usage: steady SECONDS [stall|hang|fault]
// Steps of about 10 ms, each a marked range. After that time it ends; or stalls once for 300 ms and
// goes on; or stops for good; or launches a kernel that faults.
#include <hip/hip_runtime.h>

#include "orders.h"

extern "C" int roctxRangePushA(const char *), roctxRangePop();

__global__ void advance() {}
__global__ void stray(int *nowhere) { *nowhere = 1; }

__attribute__((noinline)) static void save_state(int microseconds) {
    // The compiler makes this a jump, which leaves no frame.
    usleep(microseconds);
}

int main(int count, char **arguments) {
    const char *order = count > 2 ? arguments[2] : "end";
    advance<<<1, 64>>>();
    CHECK(hipDeviceSynchronize() == hipSuccess);
    say_ready();
    for (int64_t due = now(CLOCK_MONOTONIC) + atof(arguments[1]) * 1e9;;) {
        roctxRangePushA("step");
        advance<<<1, 64>>>();
        CHECK(hipDeviceSynchronize() == hipSuccess);
        usleep(10000);
        if (now(CLOCK_MONOTONIC) > due) {
            if (IS("end")) return 0;
            if (IS("fault")) stray<<<1, 64>>>((int *)8), (void)hipDeviceSynchronize();
            do save_state(300000);
            while (IS("hang"));
            say("stalled", 0);
            due = INT64_MAX;
        }
        roctxRangePop();
    }
}
