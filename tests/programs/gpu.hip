// Does GPU work in known amounts. Built with -DLIBRARY, it is for another program to load.
#include <hip/hip_runtime.h>
#include <signal.h>
#include <sys/wait.h>

#include <thread>
#include <vector>

#include "orders.h"

#define HIP(call) CHECK((call) == hipSuccess)

extern "C" void hipRegisterTracerCallback(void *);

__global__ void plain() {}
__global__ void shaped() {}
__global__ void in_graph() {}

extern "C" __attribute__((noinline)) void prepare_input(long milliseconds) { BURN(milliseconds); }

static void launch(long count) {
    for (long i = 0; i < count; i++) plain<<<1, 64>>>();
    HIP(hipGetLastError());
}

static hipStream_t stream;
static hipGraphExec_t ready;

static void replay_graph(long count) {
    for (long i = 0; i < count; i++) {
        HIP(hipGraphLaunch(ready, stream));
        HIP(hipStreamSynchronize(stream));
    }
}

static void launch_graph(long count, int kernels) {
    hipGraph_t graph;
    HIP(hipStreamCreate(&stream));
    HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (int i = 0; i < kernels; i++) in_graph<<<2, 32, 0, stream>>>();
    HIP(hipStreamEndCapture(stream, &graph));
    HIP(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    for (long i = 0; i < count; i++) HIP(hipGraphLaunch(ready, stream));
    HIP(hipStreamSynchronize(stream));
}

// To the device and half of it back.
static void copy(long bytes, bool pinned, hipMemcpyKind there, hipMemcpyKind back) {
    char *host = nullptr, *device;
    if (pinned) HIP(hipHostMalloc(&host, bytes));
    else host = (char *)malloc(bytes);
    HIP(hipMalloc(&device, bytes));
    memset(host, 7, bytes);
    HIP(hipMemcpy(device, host, bytes, there));
    memset(host, 0, bytes);
    HIP(hipMemcpy(host, device, bytes / 2, back));
    CHECK(host[bytes / 2 - 1] == 7 && host[bytes / 2] == 0);
    HIP(hipFree(device));
}

// Copies one way, with no call that waits in another way.
static void transfer(long bytes, hipMemcpyKind kind) {
    static char *device, *host = (char *)malloc(bytes);
    if (!device) HIP(hipMalloc(&device, bytes));
    if (kind == hipMemcpyDeviceToHost) HIP(hipMemcpy(host, device, bytes, kind));
    else HIP(hipMemcpy(device, host, bytes, kind));
}

static void launch_from_threads(long count) {
    std::vector<std::thread> threads;
    for (int i = 0; i < 4; i++) threads.emplace_back([=] {
        hipStream_t stream;
        HIP(hipStreamCreate(&stream));
        for (long i = 0; i < count; i++) plain<<<1, 64, 0, stream>>>();
        HIP(hipStreamSynchronize(stream));
    });
    for (auto &thread : threads) thread.join();
}

// Launches 100 kernels, waits for them in one of several ways, and is killed.
static void wait_and_die(long way) {
    int *device, host;
    HIP(hipMalloc(&device, 2 * sizeof host));
    hipEvent_t event;
    HIP(hipEventCreate(&event));
    stream = nullptr;
    if (way != 4) HIP(hipStreamCreate(&stream));
    for (int i = 0; i < 100; i++) plain<<<1, 64, 0, stream>>>();
    if (way == 0) HIP(hipDeviceSynchronize());
    if (way == 1 || way == 4) HIP(hipStreamSynchronize(stream));
    if (way == 2) HIP(hipMemcpyWithStream(&host, device, sizeof host, hipMemcpyDeviceToHost, stream));
    if (way == 3) while (hipStreamQuery(stream) == hipErrorNotReady) continue;
    for (int i = 0; way >= 5 && i < 3; i++) HIP(hipMemcpyAsync(device, device + 1, sizeof host, hipMemcpyDeviceToDevice, stream));
    if (way >= 5) HIP(hipEventRecord(event, stream));
    if (way == 5) HIP(hipEventSynchronize(event));
    if (way == 6) while (hipEventQuery(event) == hipErrorNotReady) continue;
    raise(SIGKILL);
}

extern "C" long carry_out(const char *order, long number) {
    if (IS("launch")) launch(number), (void)hipDeviceSynchronize();
    else if (IS("unsynchronised")) launch(number);
    else if (IS("shaped")) shaped<<<dim3(2, 3, 4), dim3(8, 4, 2), 512>>>();
    else if (IS("graph")) launch_graph(number, 3);
    else if (IS("small_graph")) launch_graph(number, 1);
    else if (IS("die")) wait_and_die(number);
    else if (IS("poll")) {
        launch(number);
        CHECK(hipStreamQuery(nullptr) == hipErrorNotReady);
    } else if (IS("replay")) replay_graph(number);
    else if (IS("threads")) launch_from_threads(number);
    else if (IS("copy")) copy(number, false, hipMemcpyHostToDevice, hipMemcpyDeviceToHost);
    else if (IS("pinned")) copy(number, true, hipMemcpyHostToDevice, hipMemcpyDeviceToHost);
    else if (IS("fetch")) transfer(number, hipMemcpyDeviceToHost);
    else if (IS("push")) transfer(number, hipMemcpyHostToDevice), launch(1);
    else if (IS("device")) HIP(hipSetDevice(number));
    else if (IS("prepare")) prepare_input(number);
    else if (IS("fail")) CHECK(hipSetDevice(99) == hipErrorInvalidDevice);
    else if (IS("failed")) CHECK(hipGetLastError() == hipErrorInvalidDevice);
    else if (IS("quit")) _exit(0);
    else if (IS("setter")) return (long)hipRegisterTracerCallback;
    else if (IS("peek")) return *(volatile long *)number;
    else if (IS("fork")) {
        int status;
        if (fork() == 0) exit(carry_out("launch", number) < 0);
        CHECK(wait(&status) > 0 && status == 0);
    } else CHECK(!"a known order");
    return now(CLOCK_BOOTTIME);
}

#ifndef LIBRARY
int main() {
    obey(carry_out);
    say("ok", 0);
}
#endif
