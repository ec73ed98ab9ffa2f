// A steady loop that stalls once, for 300 ms, and prints when that began. With an argument, it naps
// for 1 ms in every pass instead.
#include <hip/hip_runtime.h>
#include <time.h>
#include <unistd.h>

#include <cstdio>

__global__ void step(int* value) { *value = 1; }

static long now_ns() {
    timespec time;
    clock_gettime(CLOCK_BOOTTIME, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

__attribute__((noinline)) void write_snapshot() {
    long start_ns = now_ns();
    usleep(300000);  // The stall.
    printf("%ld %ld\n", start_ns, now_ns() - start_ns);
}

__attribute__((noinline)) long poll_queue() {
    long start_ns = now_ns();
    usleep(1000);
    return now_ns() - start_ns;
}

int main(int count, char**) {
    int* value;
    (void)hipMalloc(&value, sizeof *value);
    long napped_ns = 0;
    for (int pass = 0; pass < 600; pass++) {
        step<<<1, 64>>>(value);
        (void)hipDeviceSynchronize();
        if (count > 1) napped_ns += poll_queue();
        else if (pass == 400) write_snapshot();
    }
    if (count > 1) printf("%ld\n", napped_ns);
}
