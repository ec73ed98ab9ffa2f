// Loops with one fault each, and the same loops without it. It prints how long its loop took.
//   advice FAULT faulty|fixed
// Each kernel takes the time that TESTBED_KERNEL_TIMES gives it.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#define CHECK(call) ((call) == hipSuccess ? (void)0 : abort())

constexpr int STEPS = 100;
constexpr size_t BUFFER_BYTES = 16 << 20;

__global__ void advance(float* cells) { cells[threadIdx.x] += 1; }
__global__ void nudge(float* cells) { cells[threadIdx.x] += 2; }

static long now_ns() { return std::chrono::steady_clock::now().time_since_epoch().count(); }

__attribute__((noinline)) void compute(long ns) {
    for (long end = now_ns() + ns; now_ns() < end;)
        for (volatile int turn = 0; turn < 2000; turn = turn + 1) {}
}

__attribute__((noinline)) void read_batch() {
    if (usleep(8000)) abort();  // line: input
}

__attribute__((noinline)) void send_log() {
    if (usleep(8000)) abort();  // line: wait
}

// A loop that needs each result at once, so that only the `delay` itself can be taken away.
void delayed(float* cells, void (*delay)()) {
    for (int step = 0; step < STEPS; step++) {
        if (delay) delay();
        advance<<<1, 64>>>(cells);
        CHECK(hipDeviceSynchronize());
    }
}

void launches(float* cells, bool is_fixed) {
    for (int step = 0; step < (is_fixed ? STEPS : 500 * STEPS); step++)
        nudge<<<1, 64>>>(cells);  // line: launches
}

void synchronisation(float* cells, bool is_fixed) {
    for (int step = 0; step < STEPS; step++) {
        compute(3'000'000);
        advance<<<1, 64>>>(cells);
        if (!is_fixed) CHECK(hipDeviceSynchronize());  // line: synchronisation
    }
}

void allocation(float* cells, bool is_fixed) {
    // The function's largest allocation is not the one in its loop.
    CHECK(hipMalloc(&cells, 2 * BUFFER_BYTES));
    for (int step = 0; step < STEPS; step++) {
        float* scratch = cells;
        compute(3'000'000);
        if (!is_fixed) CHECK(hipMalloc(&scratch, BUFFER_BYTES));  // line: allocation
        advance<<<1, 64>>>(scratch);
        if (!is_fixed) CHECK(hipFree(scratch));
    }
}

void copies(float* cells, const void* source, hipStream_t copying, bool is_blocking) {
    for (int step = 0; step < STEPS; step++) {
        if (is_blocking)
            CHECK(hipMemcpy(cells, source, BUFFER_BYTES, hipMemcpyHostToDevice));  // line: blocking
        else
            CHECK(hipMemcpyAsync(cells, source, BUFFER_BYTES, hipMemcpyHostToDevice, copying));  // line: pageable
        advance<<<1, 64>>>(cells);
    }
}

int main(int, char** arguments) {
    std::string fault = arguments[1];
    bool is_fixed = arguments[2] == std::string("fixed");
    float* cells;
    void* pinned;
    hipStream_t second;
    std::vector<char> pageable(BUFFER_BYTES, 1);
    CHECK(hipMalloc(&cells, BUFFER_BYTES));
    CHECK(hipHostMalloc(&pinned, BUFFER_BYTES));
    CHECK(hipStreamCreateWithFlags(&second, hipStreamNonBlocking));
    CHECK(hipMemcpyAsync(cells, pinned, BUFFER_BYTES, hipMemcpyHostToDevice, second));
    nudge<<<1, 64>>>(cells);
    CHECK(hipDeviceSynchronize());

    long start_ns = now_ns();
    if (fault == "input") delayed(cells, is_fixed ? nullptr : read_batch);
    if (fault == "wait") delayed(cells, is_fixed ? nullptr : send_log);
    if (fault == "work") delayed(cells, is_fixed ? nullptr : +[] { compute(12'000'000); });
    if (fault == "launches") launches(cells, is_fixed);
    if (fault == "synchronisation") synchronisation(cells, is_fixed);
    if (fault == "allocation") allocation(cells, is_fixed);
    if (fault == "blocking" || fault == "pageable") {
        const void* source = is_fixed ? pinned : pageable.data();
        copies(cells, source, is_fixed ? second : nullptr, fault == "blocking" && !is_fixed);
    }
    CHECK(hipDeviceSynchronize());
    printf("took %ld\n", now_ns() - start_ns);
}
