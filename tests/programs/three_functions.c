// Spends the milliseconds that its arguments give in each of three functions, and then asleep.
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static long cpu_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

#define BUSY(name)                                               \
    __attribute__((noipa)) void name(long ms) {                  \
        for (long end = cpu_ms() + ms; cpu_ms() < end;)          \
            for (volatile int turn = 0; turn < 50000; turn++) {} \
    }

BUSY(parse)
BUSY(solve)
BUSY(validate)

int main(int count, char **arguments) {
    if (count != 5) return 2;
    parse(atol(arguments[1]));
    solve(atol(arguments[2]));
    validate(atol(arguments[3]));
    return usleep(1000 * atol(arguments[4]));
}
