// Launches a graph that was captured from two streams, and checks what its kernels have counted.
#include <hip/hip_runtime.h>

#include "orders.h"

#define HIP(call) CHECK((call) == hipSuccess)
#define KERNEL(name) \
    extern "C" __global__ void name(unsigned *count) { atomicAdd(count, 1); }

KERNEL(before)
KERNEL(left)
KERNEL(right)
KERNEL(after)

static hipStream_t stream;
static hipGraphExec_t ready;
static unsigned *count;

static long replay(const char *order, long number) {
    HIP(hipMemsetAsync(count, 0, sizeof *count, stream));
    for (long i = 0; i < number; i++) {
        HIP(hipGraphLaunch(ready, stream));
        if (IS("stepwise")) HIP(hipStreamSynchronize(stream));
    }
    unsigned counted;
    HIP(hipMemcpyWithStream(&counted, count, sizeof counted, hipMemcpyDeviceToHost, stream));
    CHECK(counted == number * (1 + 2 * 2 + 3 * 3 + 4));
    return now(CLOCK_BOOTTIME);
}

int main() {
    hipStream_t other;
    hipEvent_t forked, joined;
    hipGraph_t graph;
    HIP(hipMalloc(&count, sizeof *count));
    HIP(hipStreamCreate(&stream));
    HIP(hipStreamCreate(&other));
    HIP(hipEventCreate(&forked));
    HIP(hipEventCreate(&joined));
    HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    before<<<1, 1, 0, stream>>>(count);
    HIP(hipEventRecord(forked, stream));
    HIP(hipStreamWaitEvent(other, forked, 0));
    for (int i = 0; i < 2; i++) left<<<2, 1, 0, stream>>>(count);
    for (int i = 0; i < 3; i++) right<<<3, 1, 128, other>>>(count);
    HIP(hipEventRecord(joined, other));
    HIP(hipStreamWaitEvent(stream, joined, 0));
    after<<<4, 1, 0, stream>>>(count);
    HIP(hipStreamEndCapture(stream, &graph));
    HIP(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    obey(replay);
    say("ok", 0);
}
