// Preloaded, it takes a share of the main thread's time, wherever the program happens to be.
//
//   PLANTED_SLOWDOWN=0.15   the program takes this much longer
//   PLANTED_SLEEP=1         the time goes to a sleep, and not to a busy loop
//   PLANTED_RANK=1          only this rank of an Open MPI job is delayed
#define _GNU_SOURCE
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// Not a multiple of the time between samples, so that the two do not fall into step.
#define WORK_NS 17300000L

static timer_t timer;
static long delay_ns;
static int sleeps;

static long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void arm(void) {
    timer_settime(timer, 0, &(struct itimerspec){.it_value.tv_nsec = WORK_NS}, NULL);
}

void planted_delay(int signal) {
    (void)signal;
    int saved = errno;
    if (sleeps) {
        nanosleep(&(struct timespec){.tv_nsec = delay_ns}, NULL);
    } else {
        for (long end_ns = now_ns() + delay_ns; now_ns() < end_ns;)
            for (volatile int turn = 0; turn < 5000; turn++) {}
    }
    arm();
    errno = saved;
}

__attribute__((constructor)) static void plant(void) {
    const char *slowdown = getenv("PLANTED_SLOWDOWN"), *only = getenv("PLANTED_RANK");
    const char *rank = getenv("OMPI_COMM_WORLD_RANK");
    if (!slowdown || (only && (!rank || strcmp(only, rank)))) return;
    delay_ns = atof(slowdown) * WORK_NS;
    sleeps = getenv("PLANTED_SLEEP") != NULL;
    // Unlike a real-time signal, this one does nothing to a program that has reset its handlers.
    sigaction(SIGURG, &(struct sigaction){.sa_handler = planted_delay, .sa_flags = SA_RESTART}, NULL);
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGURG};
    event._sigev_un._tid = gettid();
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    arm();
}
