// Kernels whose hardware counters are known, on two streams. It checks what they compute.
#include <hip/hip_runtime.h>

#include <atomic>
#include <thread>

#include "orders.h"

#define HIP(call) CHECK((call) == hipSuccess)

struct Shared {
    unsigned sum, flag;
};

// Each wave makes one access to memory for each trip.
extern "C" __global__ void add(Shared *shared, int trips) {
#pragma nounroll
    for (int trip = 0; trip < trips; trip++) atomicAdd(&shared->sum, threadIdx.x == 0);
}
extern "C" __global__ void add_once(Shared *shared) { atomicAdd(&shared->sum, threadIdx.x == 0); }
extern "C" __global__ void await_flag(Shared *shared) {
    while (!__atomic_load_n(&shared->flag, __ATOMIC_RELAXED)) {}
}
extern "C" __global__ void raise_flag(Shared *shared) { __atomic_store_n(&shared->flag, 1, __ATOMIC_RELAXED); }
extern "C" __global__ void ncclDevKernel_AllReduce(Shared *shared) { __atomic_store_n(&shared->flag, 1, __ATOMIC_RELAXED); }
// The computation of AMD's vcopy sample, whose counters on an MI300X are public.
extern "C" __global__ void vcopy(double *from, double *, double *to, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) to[index] = from[index];
}

static Shared *shared;
static hipStream_t streams[2];
static std::atomic<unsigned> expected;

static void launch_add(int workgroups, int trips) {
    add<<<workgroups, 64, 0, streams[0]>>>(shared, trips);
    expected += workgroups * trips;
}

static void launch_add_once(hipStream_t stream) {
    add_once<<<5, 64, 0, stream>>>(shared);
    expected += 5;
}

// A kernel waits for one that is launched later, on the other stream.
static void depend(void (*later)(Shared *)) {
    shared->flag = 0;
    await_flag<<<1, 1, 0, streams[0]>>>(shared);
    later<<<1, 1, 0, streams[1]>>>(shared);
    HIP(hipDeviceSynchronize());
}

static void replay(long count) {
    hipGraph_t graph;
    hipGraphExec_t ready;
    HIP(hipStreamBeginCapture(streams[0], hipStreamCaptureModeGlobal));
    for (int node = 0; node < 3; node++) add_once<<<5, 64, 0, streams[0]>>>(shared);
    HIP(hipStreamEndCapture(streams[0], &graph));
    HIP(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    for (long i = 0; i < count; i++) HIP(hipGraphLaunch(ready, streams[0]));
    expected += 15 * count;
}

static void copy_vectors(long count, int items) {
    static double *from, *to;
    if (!from) HIP(hipMalloc(&from, 8 << 20));
    if (!to) HIP(hipMalloc(&to, 8 << 20));
    for (long i = 0; i < count; i++) vcopy<<<items / 256, 256, 0, streams[0]>>>(from, from, to, items);
}

static long carry_out(const char *order, long number) {
    auto repeat = [number](auto step) { for (long i = 0; i < number; i++) step(i); };
    long began_ns = now(CLOCK_MONOTONIC);
    if (IS("streams")) repeat([](long) { launch_add(3, 7), launch_add_once(streams[1]); });
    else if (IS("alone")) repeat([](long) { launch_add(3, 7); HIP(hipDeviceSynchronize()); usleep(1000); });
    else if (IS("threads")) {
        std::thread other([&] { repeat([](long) { launch_add_once(streams[1]); }); });
        repeat([](long) { launch_add(3, 7); });
        other.join();
    } else if (IS("sizes")) repeat([](long) { launch_add(3, 7), launch_add(4, 9); });
    else if (IS("unlike")) repeat([](long i) { launch_add(3, i % 2 ? 7 : 14); });
    else if (IS("period")) repeat([](long i) { launch_add(3, i % 4 == 3 ? 200 : 7); });
    else if (IS("phases")) repeat([number](long i) { launch_add(3, i < number / 10 ? 7 : 200); });
    else if (IS("depend")) repeat([](long) { depend(raise_flag); });
    else if (IS("communicate")) repeat([](long) { depend(ncclDevKernel_AllReduce); });
    else if (IS("graph")) replay(number);
    else if (IS("vcopy")) copy_vectors(number, 1 << 20);
    else if (IS("small_vcopy")) copy_vectors(number, 1024);
    else CHECK(!"a known order");
    HIP(hipDeviceSynchronize());
    CHECK(shared->sum == expected);
    return now(CLOCK_MONOTONIC) - began_ns;
}

int main() {
    HIP(hipHostMalloc(&shared, sizeof *shared));
    *shared = {};
    for (auto &stream : streams) HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    obey(carry_out);
    say("ok", 0);
}
