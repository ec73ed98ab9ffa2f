// Kernels whose lines do unequal work, for PC samples.
#include <hip/hip_runtime.h>

constexpr int THREADS = 128;

__device__ __noinline__ unsigned scramble(unsigned value) { return value * 2654435761u ^ value >> 7; }

extern "C" __global__ void uneven(unsigned *out, int trips) {
    __shared__ unsigned table[THREADS];
    unsigned value = threadIdx.x;
#pragma nounroll
    for (int trip = 0; trip < trips; trip++) {
        value = (value * value + trip) * 3 ^ value >> 3;
        table[threadIdx.x] = value;
        __syncthreads();
        if (threadIdx.x % 4 == 0) value += table[threadIdx.x + 1] * 5 ^ trip;  // QUARTER
        __syncthreads();
    }
    out[threadIdx.x] = value;
}

extern "C" __global__ void calling(unsigned *out, int trips) {
    unsigned value = threadIdx.x;
#pragma nounroll
    for (int trip = 0; trip < trips; trip++) value = scramble(value);
    out[threadIdx.x] = value;
}

#include <algorithm>
#include <thread>
#include <vector>

#include "orders.h"

#define HIP(call) CHECK((call) == hipSuccess)

constexpr int TRIPS = 100;
static unsigned *out;

static void check_uneven() {
    unsigned got[THREADS], right[THREADS];
    HIP(hipMemcpy(got, out, sizeof got, hipMemcpyDeviceToHost));
    for (int thread = 0; thread < THREADS; thread++) right[thread] = thread;
    for (int trip = 0; trip < TRIPS; trip++) {
        for (unsigned &value : right) value = (value * value + trip) * 3 ^ value >> 3;
        for (int thread = 0; thread < THREADS; thread += 4) right[thread] += right[thread + 1] * 5 ^ trip;
    }
    CHECK(memcmp(got, right, sizeof got) == 0);
}

static void launch(long count) {
    for (long done = 0; done < count; done++) uneven<<<1, THREADS>>>(out, TRIPS);
    check_uneven();
}

// Loads the file of $MODULE, runs one of its kernels, and unloads it at once.
static void visit_module(const char *kernel, long count) {
    hipModule_t module;
    hipFunction_t function;
    int trips = TRIPS;
    void *arguments[] = {&out, &trips};
    HIP(hipModuleLoad(&module, getenv("MODULE")));
    HIP(hipModuleGetFunction(&function, module, kernel));
    HIP(hipModuleLaunchKernel(function, count, 1, 1, THREADS, 1, 1, 0, nullptr, arguments, nullptr));
    HIP(hipDeviceSynchronize());
    HIP(hipModuleUnload(module));
}

// Fine-grained memory with holes in it, where an old runtime would put its buffers for samples.
constexpr size_t PIECE_BYTES = 400 << 10;
static std::vector<char *> pieces;

static void fragment() {
    std::vector<char *> all(10);
    for (char *&piece : all) HIP(hipExtMallocWithFlags((void **)&piece, PIECE_BYTES, hipDeviceMallocFinegrained));
    for (size_t index = 0; index < all.size(); index++) {
        if (index % 5 == 0) {
            HIP(hipFree(all[index]));
        } else {
            memset(all[index], 7, PIECE_BYTES);
            pieces.push_back(all[index]);
        }
    }
}

static long carry_out(const char *order, long number) {
    static std::thread worker;
    static volatile bool is_wanted;
    if (IS("launch")) launch(number);
    if (IS("call")) calling<<<number, THREADS>>>(out, TRIPS);
    if (IS("uneven") || IS("calling")) visit_module(order, number);
    if (IS("leave")) _exit(0);
    for (int gpu = 0; IS("each") && gpu < number; gpu++) {
        HIP(hipSetDevice(gpu));
        launch(2 + gpu);
    }
    if (IS("fragment")) fragment();
    if (IS("start")) {
        is_wanted = true;
        worker = std::thread([] {
            while (is_wanted) launch(2);
        });
        return 0;
    }
    if (IS("stop")) {
        is_wanted = false;
        worker.join();
    }
    HIP(hipDeviceSynchronize());
    for (char *piece : pieces) CHECK(std::count(piece, piece + PIECE_BYTES, 7) == PIECE_BYTES);
    return 0;
}

int main() {
    HIP(hipMalloc(&out, THREADS * sizeof *out));
    obey(carry_out);
    say("ok", 0);
}
