// Watches the clock on its one thread. On SIGUSR1 it prints the longest time, in milliseconds,
// for which it did not run since the last time. With -DCALLED=f, it calls f all the while.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <x86intrin.h>

// latchprof enters only a process with something to trace, and a name like this counts as MPI's.
__asm__(".pushsection .text; .weak MPI_Never_defined; mov MPI_Never_defined@GOTPCREL(%rip), %rax; .popsection");

static volatile sig_atomic_t asked;

static void ask(int number) { asked = number; }

static double milliseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e3 + time.tv_nsec * 1e-6;
}

int main(void) {
    signal(SIGUSR1, ask);
    setlinebuf(stdout);
    puts("0");
    const double first_ms = milliseconds();
    const uint64_t first_tick = __rdtsc();
    for (;;) {
        uint64_t longest = 0, before = __rdtsc();
        // One more look after the signal, which may have come during a stall.
        for (int last = 0; !last;) {
            last = asked;
#ifdef CALLED
            int CALLED(int);
            CALLED(0);
#endif
            uint64_t now = __rdtsc();
            if (now - before > longest) longest = now - before;
            before = now;
        }
        asked = 0;
        printf("%f\n", longest * (milliseconds() - first_ms) / (__rdtsc() - first_tick));
    }
}
