// A HIP program that serves requests from its input, and answers each with a number.
//
//   calls N        makes N cheap calls; nanoseconds of this thread's processor time for each
//   paced N RATE   makes N calls at RATE a second; the seconds that took
//   threads T N    makes N calls on each of T threads that all live at once
//   launches N     launches N kernels, with a copy and a wait now and then
//   burst N        launches N kernels; nanoseconds of this thread's processor time for each
//   event          waits for an event, after which HIP's kernels are timed from their signals too
//   floor          installs the least that a tracer could be
#include <hip/hip_runtime.h>
#include <pthread.h>
#include <time.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "floor.h"

static void check(hipError_t error) {
    if (error == hipSuccess) return;
    fprintf(stderr, "hip_load: %s\n", hipGetErrorString(error));
    exit(1);
}

static double seconds(clockid_t clock) {
    timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void call(long count) {
    int device;
    for (long i = 0; i < count; i++) check(hipGetDevice(&device));
}

static double timed_calls(long count) {
    double began = seconds(CLOCK_THREAD_CPUTIME_ID);
    call(count);
    return (seconds(CLOCK_THREAD_CPUTIME_ID) - began) * 1e9 / count;
}

static double paced_calls(long count, long rate) {
    constexpr long STEP = 100;
    double began = seconds(CLOCK_MONOTONIC);
    for (long made = 0; made < count; made += STEP) {
        // It spins, so that the recorder does not get this processor meanwhile.
        while (seconds(CLOCK_MONOTONIC) - began < double(made) / rate) {}
        call(std::min(STEP, count - made));
    }
    return seconds(CLOCK_MONOTONIC) - began;
}

static void threaded_calls(long thread_count, long count) {
    pthread_barrier_t all_done;
    pthread_barrier_init(&all_done, nullptr, thread_count);
    std::vector<std::thread> threads;
    for (long i = 0; i < thread_count; i++) {
        threads.emplace_back([&] {
            call(count);
            pthread_barrier_wait(&all_done);
        });
    }
    for (auto& thread : threads) thread.join();
    pthread_barrier_destroy(&all_done);
}

// Unmangled, so that another reader of the run finds the same names as the report.
#define KERNEL(name) \
    extern "C" __global__ void name(float* data) { data[threadIdx.x] += __LINE__; }
KERNEL(gather)
KERNEL(scatter)
KERNEL(multiply)
KERNEL(reduce)
KERNEL(normalise)
KERNEL(transpose)
KERNEL(stencil)
KERNEL(update)

static void launch(long count) {
    constexpr long LAUNCHES_PER_COPY = 1000;
    void (*const kernels[])(float*) = {gather,    scatter,   multiply, reduce,
                                       normalise, transpose, stencil,  update};
    static float host[16384];
    float* data;
    check(hipMalloc(&data, sizeof host));
    for (long i = 1; i <= count; i++) {
        // A fixed order would compress better than a real program's might.
        kernels[rand() % std::size(kernels)]<<<1 + rand() % 1024, 64 << rand() % 3>>>(data);
        check(hipGetLastError());
        if (i % LAUNCHES_PER_COPY == 0) check(hipMemcpy(host, data, sizeof host, hipMemcpyDeviceToHost));
    }
    check(hipDeviceSynchronize());
    check(hipFree(data));
}

// The wait is left out, since its length is the GPU's.
static double timed_launches(long count) {
    double began = seconds(CLOCK_THREAD_CPUTIME_ID);
    for (long i = 0; i < count; i++) update<<<1, 64>>>(nullptr);
    double ns = (seconds(CLOCK_THREAD_CPUTIME_ID) - began) * 1e9 / count;
    check(hipDeviceSynchronize());
    return ns;
}

static double serve(const char* line) {
    long a, b;
    if (sscanf(line, "calls %ld", &a) == 1) return timed_calls(a);
    if (sscanf(line, "burst %ld", &a) == 1) return timed_launches(a);
    if (sscanf(line, "paced %ld %ld", &a, &b) == 2) return paced_calls(a, b);
    if (sscanf(line, "threads %ld %ld", &a, &b) == 2) {
        threaded_calls(a, b);
    } else if (sscanf(line, "launches %ld", &a) == 1) {
        launch(a);
    } else if (strcmp(line, "event\n") == 0) {
        hipEvent_t event;
        check(hipEventCreate(&event));
        check(hipEventRecord(event));
        check(hipEventSynchronize(event));
    } else if (strcmp(line, "floor\n") == 0) {
        bare_tracer::install();
    } else {
        fprintf(stderr, "hip_load: unknown request: %s", line);
        exit(2);
    }
    return 0;
}

int main() {
    setlinebuf(stdout);
    call(1);
    puts("0");
    for (char line[100]; fgets(line, sizeof line, stdin);) printf("%f\n", serve(line));
}
