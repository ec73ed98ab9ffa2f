// Two threads on one core hand a byte to and fro, about 50,000 times a second, with work between.
// It prints 0 when it is ready, and for each line of input the nanoseconds per context switch, over 50 ms.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { TURNS = 1250, WORK_NS = 14000 };

static int there[2], back[2];
static long rounds = 20000;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

// A chain of multiplications takes the same time whatever else uses the core.
static void work(void) {
    long product = 3;
    for (long round = 0; round < rounds; round++) __asm__ volatile("imul %0, %0" : "+r"(product));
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
    if (sched_setaffinity(0, sizeof core, &core) || pipe(there) || pipe(back)) return 1;
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);

    long began = now();
    for (int each = 0; each < 2000; each++) work();
    rounds = rounds * 2000 * WORK_NS / (now() - began);

    pthread_t thread;
    pthread_create(&thread, 0, answer, 0);
    char byte = 0, line[64];
    for (puts("0"), fflush(stdout); fgets(line, sizeof line, stdin); fflush(stdout)) {
        began = now();
        for (int turn = 0; turn < TURNS; turn++) {
            work();
            if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) return 1;
        }
        printf("%f\n", (now() - began) / (2.0 * TURNS));
    }
}
