// Takes GPU memory and gives it back, in known amounts and from known functions.
#include <hip/hip_runtime.h>

#include <thread>
#include <vector>

#include "orders.h"

#define HIP(call) CHECK((call) == hipSuccess)
#define OWN extern "C" __attribute__((noinline))

extern "C" __attribute__((weak)) int roctxProfilerPause(uint64_t), roctxProfilerResume(uint64_t);

constexpr size_t MB = 1 << 20;

static std::vector<float *> kept;

// It is freed by a destructor, after `main` has returned.
static struct Global {
    void *memory;
    ~Global() { if (memory) HIP(hipFree(memory)); }
} global;

OWN void keep(size_t bytes) {
    float *memory;
    HIP(hipMalloc(&memory, bytes)); // KEEP
    kept.push_back(memory);
}

OWN void borrow(size_t bytes) {
    void *memory;
    HIP(hipMalloc(&memory, bytes));
    HIP(hipFree(memory));
}

OWN void until_exit() { HIP(hipMalloc(&global.memory, MB)); }

// A failure must leave the pointer and the error as they are with no profiler.
OWN long too_much() {
    void *memory = kept.back();
    hipError_t error = hipMalloc(&memory, size_t(1) << 50);
    CHECK(error != hipSuccess && hipGetLastError() == error);
    CHECK(hipMalloc(nullptr, 1) != hipSuccess && hipGetLastError() != hipSuccess);
    void *nothing = kept.back();
    HIP(hipMalloc(&nothing, 0));
    HIP(hipFree(nothing));
    return memory == kept.back() ? 1 : memory == nullptr ? 2 : 3;
}

// It returns the sum of the sizes.
OWN long pitched() {
    void *first, *second;
    size_t pitch, other_pitch;
    hipPitchedPtr volume;
    HIP(hipMallocPitch(&first, &pitch, 1000, 30));
    HIP(hipMemAllocPitch(&second, &other_pitch, 3000, 7, 4));
    HIP(hipMalloc3D(&volume, make_hipExtent(1000, 5, 3)));
    for (void *memory : {first, second, volume.ptr}) HIP(hipFree(memory));
    return pitch * 30 + other_pitch * 7 + volume.pitch * 15;
}

OWN void managed() {
    void *memory;
    HIP(hipMallocManaged(&memory, 3 * MB));
    HIP(hipFree(memory));
}

OWN void fine_grained() {
    void *memory;
    HIP(hipExtMallocWithFlags(&memory, 5 * MB, hipDeviceMallocUncached));
    HIP(hipFree(memory));
}

OWN void pinned() {
    void *first, *second;
    HIP(hipHostMalloc(&first, 64 * MB));
    HIP(hipHostMalloc(&second, 64 * MB));
    HIP(hipHostFree(first));
    HIP(hipFree(second));
}

OWN void pooled(int gpu) {
    void *first, *second;
    hipStream_t stream;
    hipMemPool_t pool;
    HIP(hipStreamCreate(&stream));
    HIP(hipDeviceGetDefaultMemPool(&pool, gpu));
    HIP(hipMallocAsync(&first, 7 * MB, stream));
    HIP(hipMallocFromPoolAsync(&second, 2 * MB, pool, stream));
    HIP(hipFreeAsync(first, stream));
    HIP(hipFreeAsync(second, stream));
    HIP(hipStreamSynchronize(stream));
}

// The memory outlasts its handle for as long as it is mapped, and so is there beside what is borrowed.
OWN void mapped(int gpu) {
    hipMemAllocationProp properties{};
    properties.type = hipMemAllocationTypePinned;
    properties.location = {hipMemLocationTypeDevice, gpu};
    hipMemGenericAllocationHandle_t handle;
    void *address;
    HIP(hipMemCreate(&handle, 16 * MB, &properties, 0));
    HIP(hipMemAddressReserve(&address, 64 * MB, 0, nullptr, 0));
    HIP(hipMemMap(address, 16 * MB, 0, handle, 0));
    HIP(hipMemRelease(handle));
    borrow(MB);
    HIP(hipMemUnmap(address, 16 * MB));
    HIP(hipMemAddressFree(address, 64 * MB));
}

static long carry_out(const char *order, long number) {
    int gpu;
    HIP(hipGetDevice(&gpu));
    if IS("keep") keep(number * MB);
    else if IS("borrow") borrow(number * MB);
    else if IS("give") { HIP(hipFree(kept.front())); kept.erase(kept.begin()); }
    else if IS("global") until_exit();
    else if IS("fail") return too_much();
    else if IS("pitched") return pitched();
    else if IS("managed") managed();
    else if IS("fine") fine_grained();
    else if IS("pinned") pinned();
    else if IS("pooled") pooled(gpu);
    else if IS("mapped") mapped(gpu);
    else if IS("gpu") HIP(hipSetDevice(number));
    else if IS("reset") HIP(hipDeviceReset());
    else if IS("pause") roctxProfilerPause(0);
    else if IS("resume") roctxProfilerResume(0);
    else if IS("calls") while (number--) HIP(hipGetDevice(&gpu));
    else if IS("threads") {
        std::thread threads[3];
        for (auto &thread : threads) thread = std::thread([=] { for (long i = 0; i < number; i++) borrow(MB); });
        for (auto &thread : threads) thread.join();
    } else CHECK(false);
    return 0;
}

int main() {
    obey(carry_out);
    say("ok", 0);
}
