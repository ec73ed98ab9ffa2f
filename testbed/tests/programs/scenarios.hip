// Runs the scenario that its argument names. Some check themselves; the others trace themselves,
// and test_gpu.py checks the records.
#include <sys/wait.h>

#include <atomic>
#include <cstring>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "check.h"
#include "tracer.h"

constexpr size_t MIB = 1 << 20;

extern "C" __global__ void first() {}
extern "C" __global__ void second() {}

template <int WORDS>
__global__ void spills(int* data) {
    volatile int local[WORDS];
    local[data[0]] = 1;
    data[1] = local[data[2]];
}

extern "C" __global__ void counts_down(int rounds) {
    asm volatile("1: s_sub_u32 %0, %0, 1\n s_cmp_lg_u32 %0, 0\n s_cbranch_scc1 1b" : "+s"(rounds) : : "scc");
}

// What cooperative groups call for `grid_group::sync`.
extern "C" __device__ void __ockl_grid_sync();

// Each workgroup reads what the next one wrote, and keeps a value in LDS meanwhile.
__global__ void rotates(int* written, int* read) {
    __shared__ volatile int kept;
    kept = 100 * blockIdx.x;
    written[blockIdx.x] = blockIdx.x;
    __ockl_grid_sync();
    read[blockIdx.x] = kept + written[(blockIdx.x + 1) % gridDim.x];
}

static hipStream_t new_stream() {
    hipStream_t stream;
    HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
    return stream;
}

static void describe() {
    int version, count;
    HIP(hipRuntimeGetVersion(&version));
    HIP(hipGetDeviceCount(&count));
    printf("%d.%d", version / 10000000, version / 100000 % 100);
    for (int device = 0; device < count; device++) {
        hipDeviceProp_t properties;
        HIP(hipGetDeviceProperties(&properties, device));
        printf(" %s/%d", properties.gcnArchName, properties.warpSize);
    }
}

static void buses() {
    int count;
    HIP(hipGetDeviceCount(&count));
    for (int device = 0; device < count; device++) {
        hipDeviceProp_t properties;
        HIP(hipGetDeviceProperties(&properties, device));
        printf("%d\n", properties.pciBusID);
    }
}

static void loops() {
    tracer::start();
    counts_down<<<1, 64>>>(1);
    counts_down<<<1, 64>>>(1001);
    counts_down<<<2, 64>>>(1001);
}

static void cooperative() {
    constexpr int GROUPS = 5;
    int *written, *read;
    HIP(hipHostMalloc(&written, GROUPS * sizeof(int)));
    HIP(hipHostMalloc(&read, GROUPS * sizeof(int)));
    void* arguments[] = {&written, &read};
    HIP(hipLaunchCooperativeKernel(reinterpret_cast<void*>(rotates), GROUPS, 128, arguments, 0, nullptr));
    HIP(hipDeviceSynchronize());
    for (int group = 0; group < GROUPS; group++) CHECK(read[group] == 100 * group + (group + 1) % GROUPS);
}

static void pool() {
    hipStream_t stream = new_stream();
    char *device, last = 0;
    for (int round : {1, 2}) {
        HIP(hipMallocAsync(&device, 4096, stream));
        HIP(hipMemsetAsync(device, round, 4096, stream));
        HIP(hipMemcpyAsync(&last, device + 4095, 1, hipMemcpyDeviceToHost, stream));
        HIP(hipFreeAsync(device, stream));
        HIP(hipStreamSynchronize(stream));
        CHECK(last == round);
    }
}

static void launches() {
    tracer::start();
    for (int i = 0; i < 100; i++) first<<<4, 64>>>();
    HIP(hipGetLastError());
}

// Several times round the ring, from threads whose streams have to share hardware queues.
static void flood() {
    std::vector<std::thread> threads;
    for (int i = 0; i < 6; i++) {
        threads.emplace_back([] {
            hipStream_t stream = new_stream();
            for (int launch = 0; launch < 20000; launch++) first<<<1, 1, 0, stream>>>();
            HIP(hipGetLastError());
            HIP(hipStreamSynchronize(stream));
            HIP(hipStreamDestroy(stream));
        });
    }
    for (auto& thread : threads) thread.join();
}

static void copies() {
    char *device, *pinned;
    HIP(hipMalloc(&device, 8 * MIB));
    HIP(hipHostMalloc(&pinned, 4 * MIB));
    std::vector<char> pageable(4 * MIB);
    tracer::start();
    HIP(hipMemcpy(device, pageable.data(), MIB + 1, hipMemcpyHostToDevice));
    HIP(hipMemcpy(pageable.data(), device, MIB + 2, hipMemcpyDeviceToHost));
    HIP(hipMemcpyAsync(device, pinned, MIB + 3, hipMemcpyHostToDevice));
    HIP(hipMemcpyAsync(pinned, device, MIB + 4, hipMemcpyDeviceToHost));
    HIP(hipMemcpy(device + 4 * MIB, device, MIB + 5, hipMemcpyDeviceToDevice));
    HIP(hipMemset(device, 0, 2 * MIB));
    HIP(hipDeviceSynchronize());
    HIP(hipHostFree(pinned));
    HIP(hipFree(device));
}

// Between host and device, the copy engines move the bytes.
static void round_trip() {
    constexpr size_t BYTES = 9 * MIB + 3, PITCH = 1024, WIDTH = 600, ROWS = 100;
    char *device, *pinned;
    HIP(hipMalloc(&device, BYTES));
    HIP(hipHostMalloc(&pinned, BYTES));
    std::vector<char> sent(BYTES), received(BYTES);
    for (size_t i = 0; i < BYTES; i++) sent[i] = i % 251;
    HIP(hipMemcpy(device, sent.data(), BYTES, hipMemcpyHostToDevice));
    HIP(hipMemcpy(received.data(), device, BYTES, hipMemcpyDeviceToHost));
    CHECK(received == sent);
    HIP(hipMemcpy2D(pinned, WIDTH, device, PITCH, WIDTH, ROWS, hipMemcpyDeviceToHost));
    for (size_t i = 0; i < WIDTH * ROWS; i++) CHECK(pinned[i] == sent[i / WIDTH * PITCH + i % WIDTH]);
}

// HIP does these with kernels of its own, which differ by size and alignment.
static void device_copies() {
    constexpr size_t BYTES = 40000, PITCH = 256;
    uint8_t *one, *other;
    HIP(hipMalloc(&one, BYTES));
    HIP(hipMalloc(&other, BYTES));
    std::vector<uint8_t> sent(BYTES), expected(BYTES), received(BYTES);
    for (size_t i = 0; i < BYTES; i++) sent[i] = i % 251;
    HIP(hipMemcpy(one, sent.data(), BYTES, hipMemcpyHostToDevice));
    auto check = [&] {
        HIP(hipMemcpy(received.data(), other, BYTES, hipMemcpyDeviceToHost));
        CHECK(received == expected);
    };
    for (size_t start : {0, 1, 4, 16}) {
        for (size_t size : {BYTES - start, size_t(1), size_t(6), size_t(1024), size_t(4099)}) {
            HIP(hipMemset(other + start, size, size));
            memset(&expected[start], size, size);
            check();
            HIP(hipMemcpy(other + start, one, size, hipMemcpyDeviceToDevice));
            memcpy(&expected[start], sent.data(), size);
            check();
        }
        HIP(hipMemcpy2D(other + start, PITCH, one, 2 * PITCH, 100, 9, hipMemcpyDeviceToDevice));
        for (size_t row = 0; row < 9; row++) memcpy(&expected[start + row * PITCH], &sent[row * 2 * PITCH], 100);
        check();
        HIP(hipMemset2D(other + start, PITCH, 3, 100, 9));
        for (size_t row = 0; row < 9; row++) memset(&expected[start + row * PITCH], 3, 100);
        check();
    }
    HIP(hipMemsetD16(other, 0x0505, 333));
    HIP(hipMemsetD32(other + 1000, 0x06060606, 333));
    HIP(hipStreamWriteValue32(nullptr, other + 4000, 0x07070707, 0));
    HIP(hipStreamWaitValue32(nullptr, other + 4000, 0x07070707, hipStreamWaitValueEq, ~0u));
    memset(&expected[0], 5, 666);
    memset(&expected[1000], 6, 1332);
    memset(&expected[4000], 7, 4);
    check();
}

static void managed() {
    char *shared, *device;
    HIP(hipMallocManaged(&shared, MIB));
    HIP(hipMalloc(&device, MIB));
    shared[MIB - 1] = 1;
    std::vector<char> registered(MIB, 7);
    HIP(hipHostRegister(registered.data(), MIB, hipHostRegisterDefault));
    HIP(hipMemcpy(device, registered.data(), MIB, hipMemcpyHostToDevice));
    registered.back() = 0;
    HIP(hipMemcpy(registered.data(), device, MIB, hipMemcpyDeviceToHost));
    CHECK(registered.back() == 7);
    HIP(hipHostUnregister(registered.data()));
    HIP(hipFree(shared));
}

static void memory() {
    size_t before, after, total;
    void* device;
    HIP(hipMemGetInfo(&before, &total));
    CHECK(hipMalloc(&device, total + MIB) == hipErrorOutOfMemory);
    HIP(hipMalloc(&device, 256 * MIB));
    HIP(hipMemGetInfo(&after, &total));
    CHECK(before - after >= 256 * MIB);
    HIP(hipFree(device));
}

// `second` depends on three of `first` in another stream.
static void dependency() {
    hipStream_t one = new_stream(), other = new_stream();
    hipEvent_t event;
    HIP(hipEventCreate(&event));
    tracer::start();
    for (int i = 0; i < 3; i++) first<<<1, 1, 0, one>>>();
    HIP(hipEventRecord(event, one));
    HIP(hipStreamWaitEvent(other, event));
    second<<<1, 1, 0, other>>>();
}

static void streams() {
    hipStream_t one = new_stream(), other = new_stream();
    tracer::start();
    first<<<1, 1, 0, one>>>();
    second<<<1, 1, 0, other>>>();
}

// For kernels of 100 ms: waiting for three takes their time, and little of the CPU's.
static void events() {
    HIP(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
    hipEvent_t start, end;
    HIP(hipEventCreateWithFlags(&start, hipEventBlockingSync));
    HIP(hipEventCreateWithFlags(&end, hipEventBlockingSync));
    first<<<1, 1>>>();
    HIP(hipEventRecord(start));
    for (int i = 0; i < 3; i++) first<<<1, 1>>>();
    HIP(hipEventRecord(end));
    CHECK(hipEventQuery(end) == hipErrorNotReady);
    uint64_t cpu = now(CLOCK_PROCESS_CPUTIME_ID);
    HIP(hipEventSynchronize(end));
    CHECK(now(CLOCK_PROCESS_CPUTIME_ID) - cpu < 100000000);
    float ms;
    HIP(hipEventElapsedTime(&ms, start, end));
    CHECK(ms >= 300 && ms < 390);
}

static void host_function() {
    static std::atomic<int> calls;
    hipStream_t stream = new_stream();
    for (int i = 0; i < 10; i++) {
        first<<<1, 1, 0, stream>>>();
        HIP(hipLaunchHostFunc(stream, [](void*) { calls++; }, nullptr));
    }
    HIP(hipStreamSynchronize(stream));
    CHECK(calls == 10);
}

static void graph() {
    hipStream_t stream = new_stream();
    hipGraph_t graph;
    hipGraphExec_t executable;
    HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    first<<<1, 1, 0, stream>>>();
    second<<<1, 1, 0, stream>>>();
    HIP(hipStreamEndCapture(stream, &graph));
    tracer::start();
    HIP(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
    for (int i = 0; i < 3; i++) HIP(hipGraphLaunch(executable, stream));
}

// Two amounts that the queue keeps, then twice one so large that it is only lent.
static void scratch() {
    int* data;
    HIP(hipMalloc(&data, 64));
    tracer::start();
    spills<64><<<1, 64>>>(data);
    spills<512><<<1, 64>>>(data);
    for (int i = 0; i < 2; i++) spills<20000><<<1, 64>>>(data);
    HIP(hipGetLastError());
}

static void two_gpus() {
    void* buffers[2];
    for (int device : {0, 1}) {
        HIP(hipSetDevice(device));
        HIP(hipMalloc(&buffers[device], MIB));
        HIP(hipDeviceEnablePeerAccess(1 - device, 0));
    }
    tracer::start();
    second<<<1, 1>>>();
    HIP(hipDeviceSynchronize());
    HIP(hipSetDevice(0));
    first<<<1, 1>>>();
    HIP(hipMemcpyPeer(buffers[0], 0, buffers[1], 1, MIB));
}

// Says when it has used the GPU, then works on for as long as its input is open.
static void until_closed(bool busy) {
    first<<<1, 1>>>();
    HIP(hipDeviceSynchronize());
    puts("ready");
    fflush(stdout);
    std::atomic<bool> closed = false;
    std::thread reader([&] {
        while (getchar() != EOF) continue;
        closed = true;
    });
    while (busy && !closed) {
        first<<<1, 1>>>();
        HIP(hipDeviceSynchronize());
    }
    reader.join();
    first<<<1, 1>>>();
}

static void forks() {
    first<<<1, 1>>>();
    pid_t child = fork();
    if (child == 0) {
        execl("/proc/self/exe", "scenarios", "launches", nullptr);
        _exit(1);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    first<<<1, 1>>>();
}

int main(int argc, char** argv) {
    const std::map<std::string, void (*)()> scenarios = {
        {"describe", describe},
        {"buses", buses},
        {"loops", loops},
        {"cooperative", cooperative},
        {"pool", pool},
        {"launches", launches},
        {"flood", flood},
        {"copies", copies},
        {"round-trip", round_trip},
        {"device-copies", device_copies},
        {"managed", managed},
        {"memory", memory},
        {"dependency", dependency},
        {"streams", streams},
        {"events", events},
        {"host-function", host_function},
        {"graph", graph},
        {"scratch", scratch},
        {"two-gpus", two_gpus},
        {"idle", [] { until_closed(false); }},
        {"busy", [] { until_closed(true); }},
        {"fork", forks},
    };
    CHECK(argc == 2 && scenarios.count(argv[1]));
    scenarios.at(argv[1])();
    int count;
    HIP(hipGetDeviceCount(&count));
    for (int device = 0; device < count; device++) {
        HIP(hipSetDevice(device));
        HIP(hipDeviceSynchronize());
    }
    tracer::finish();
}
