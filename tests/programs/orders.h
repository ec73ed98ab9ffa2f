// What the targets share. Each says "ready", says "done" after each line of input, and says "ok"
// when the input ends. A failed check names its line and ends the program with status 1.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

// latchprof enters only a process with something to trace, and a name like this counts as MPI's.
#if !defined NOTHING_TO_TRACE && !defined __HIP__
__asm__(".pushsection .text; .weak MPI_Never_defined; mov MPI_Never_defined@GOTPCREL(%rip), %rax; .popsection");
#endif

#define CHECK(condition)                                                    \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition); \
            _exit(1);                                                       \
        }                                                                   \
    } while (0)

static inline int64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000ll + time.tv_nsec;
}

static inline void say(const char *word, long number) {
    printf("%s %ld\n", word, number);
    fflush(stdout);
}

static inline void say_ready(void) {
    // Where Yama is on, only a parent could attach otherwise.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    say("ready", getpid());
}

// An order is a word and perhaps a number.
static inline void obey(long (*carry_out)(const char *order, long number)) {
    char line[128], order[64];
    say_ready();
    while (fgets(line, sizeof line, stdin)) {
        long number = 0;
        CHECK(sscanf(line, "%63s %ld", order, &number) >= 1);
        say("done", carry_out(order, number));
    }
    CHECK(!ferror(stdin));
}

#define IS(word) (strcmp(order, word) == 0)

// Stays in the calling function for this much of the thread's processor time.
#define BURN(milliseconds)                                                         \
    for (int64_t end = now(CLOCK_THREAD_CPUTIME_ID) + (milliseconds) * 1000000ll; \
         now(CLOCK_THREAD_CPUTIME_ID) < end;)                                      \
        for (int turn = 0; turn < 300000; turn++) __asm__ volatile("")
