// Two threads on one core hand a byte to and fro, about 50,000 times a second, with work between.
// It prints the context switches per second, and then each window's time over its time at work.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

enum { WINDOWS = 60, TURNS = 1250, WORK_NS = 17000 };

static int there[2], back[2];

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static long rounds;

static void work(void) {
    for (long round = 0; round < rounds; round++) __asm__ volatile("imul %0, %0" : "+r"((long){round}));
}

static void *answer(void *nothing) {
    char byte;
    while (read(there[0], &byte, 1) == 1) {
        work();
        if (write(back[1], &byte, 1) != 1) break;
    }
    return nothing;
}

int main(void) {
    cpu_set_t core;
    CPU_ZERO(&core);
    CPU_SET(sched_getcpu(), &core);
    pthread_t thread;
    if (sched_setaffinity(0, sizeof core, &core) || pipe(there) || pipe(back)) return 1;

    // The quickest of many tries is one that no sample has interrupted.
    long quickest = 1000000000;
    rounds = 20000;
    for (int each = 0; each < 2000; each++) {
        long began = now();
        work();
        long took = now() - began;
        if (took < quickest) quickest = took;
    }
    rounds = rounds * WORK_NS / quickest;

    pthread_create(&thread, 0, answer, 0);
    char byte = 0;
    double windows[WINDOWS];
    long first = now();
    for (int window = 0; window < WINDOWS; window++) {
        long began = now();
        for (int turn = 0; turn < TURNS; turn++) {
            work();
            if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) return 1;
        }
        windows[window] = (now() - began) / (2.0 * TURNS * WORK_NS);
    }
    printf("%f\n", 2e9 * WINDOWS * TURNS / (now() - first));
    for (int window = 0; window < WINDOWS; window++) printf("%f ", windows[window]);
}
