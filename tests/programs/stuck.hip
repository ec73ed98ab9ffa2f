// Usage: stuck stuck|event|healthy
// Works on its last GPU. The tests give `endless` a time of minutes.
#include <hip/hip_runtime.h>

#include "orders.h"

#define HIP(call) CHECK((call) == hipSuccess)

__global__ void brief() {}
__global__ void endless(int) {}
__global__ void queued() {}

int main(int, char **arguments) {
    const char *order = arguments[1];
    int gpus;
    hipStream_t first, second;
    hipEvent_t event;
    HIP(hipGetDeviceCount(&gpus));
    HIP(hipSetDevice(gpus - 1));
    HIP(hipStreamCreate(&first));
    HIP(hipStreamCreate(&second));
    for (long step = 0; step < 3 || IS("healthy"); step++) {
        brief<<<1, 64, 0, first>>>();
        brief<<<1, 64, 0, second>>>();
        HIP(hipDeviceSynchronize());
        if (step == 3) say_ready();
    }
    endless<<<1, 64, 0, first>>>(0);
    hipStream_t last = first;
    if (IS("event")) {
        HIP(hipEventCreate(&event));
        HIP(hipEventRecord(event, first));
        HIP(hipStreamWaitEvent(last = second, event, 0));
    }
    for (int each = 0; each < 3; each++) queued<<<1, 64, 0, last>>>();
    say_ready();
    HIP(hipStreamSynchronize(last));  // at synchronize
}
