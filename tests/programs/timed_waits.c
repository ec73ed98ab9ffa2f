// Usage: timed_waits SECONDS
// The main thread sleeps, reads from a worker process and computes, beside a pool of idle threads.
// It prints the nanoseconds that its own clock gives for each kind of wait.
#include <alloca.h>
#include <pthread.h>

#define NOTHING_TO_TRACE
#include "orders.h"

#define NOINLINE __attribute__((noinline))

NOINLINE static void *stand_by(void *nothing) {
    for (;;) pause();
    return nothing;
}

NOINLINE static void read_tape(void) {
    CHECK(usleep(30000) == 0);
}

NOINLINE static void serve(int requests, int replies) {
    char byte;
    while (read(requests, &byte, 1) == 1) {
        read_tape();
        CHECK(write(replies, &byte, 1) == 1);
    }
    _exit(0);
}

NOINLINE static void fetch(int requests, int replies) {
    char byte = 0;
    CHECK(write(requests, &byte, 1) == 1);
    CHECK(read(replies, &byte, 1) == 1);  // at fetch
}

// Its frame can be unwound only with its frame pointer, and is deeper than a copy of the stack.
NOINLINE static void nap(size_t bytes) {
    char *volatile room = alloca(bytes);
    room[0] = 0;
    CHECK(usleep(15000) == 0);  // at nap
}

NOINLINE static void fidget(void) {
    for (int each = 0; each < 20; each++) CHECK(usleep(200) == 0);
}

static int64_t ready_ns(void) {
    long long running, ready;
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    CHECK(file && fscanf(file, "%lld %lld", &running, &ready) == 2);
    fclose(file);
    return ready;
}

// Time with no core is no part of a wait.
#define TIMED(sum, call) \
    sum -= now(CLOCK_MONOTONIC) - ready_ns(), call, sum += now(CLOCK_MONOTONIC) - ready_ns()

int main(int count, char **arguments) {
    int requests[2], replies[2];
    CHECK(pipe(requests) == 0 && pipe(replies) == 0);
    if (fork() == 0) close(requests[1]), serve(requests[0], replies[1]);
    pthread_t thread;
    for (int each = 0; each < 40; each++) CHECK(pthread_create(&thread, 0, stand_by, 0) == 0);
    int64_t fetching = 0, napping = 0, fidgeting = 0;
    for (int64_t end = now(CLOCK_MONOTONIC) + atof(arguments[1]) * 1e9; now(CLOCK_MONOTONIC) < end;) {
        TIMED(fetching, fetch(requests[1], replies[0]));
        TIMED(napping, nap(50000 * count));
        TIMED(fidgeting, fidget());
        BURN(5);
    }
    printf("fetch %ld\nnap %ld\nfidget %ld\n", fetching, napping, fidgeting);
}
