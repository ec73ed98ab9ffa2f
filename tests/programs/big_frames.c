// Runs under frames of FRAME bytes. `first` has three parts of the time and `second` one, and each
// has a leaf of its own, so that a stack which mixes them up shows it.
#include "orders.h"

#define CPU CLOCK_THREAD_CPUTIME_ID
#define FUNCTION __attribute__((noinline)) void
#define SPIN(microseconds)                                                \
    for (int64_t end = now(CPU) + (microseconds) * 1000; now(CPU) < end;) \
        for (int turn = 0; turn < 20000; turn++) __asm__ volatile("")

FUNCTION first_leaf(long microseconds) { SPIN(3 * microseconds); }
FUNCTION second_leaf(long microseconds) { SPIN(microseconds); }

FUNCTION big(void (*leaf)(long), long microseconds) {
    volatile char bytes[FRAME];
    bytes[0] = 1;
    leaf(microseconds);
    bytes[1] = bytes[0];
}

FUNCTION first(long microseconds) {
    big(first_leaf, microseconds);
    __asm__ volatile("");
}

FUNCTION second(long microseconds) {
    big(second_leaf, microseconds);
    __asm__ volatile("");
}

// The arguments are how long a part lasts, and how many rounds there are.
int main(int count, char **arguments) {
    long microseconds = atol(arguments[1]);
    for (long round = atol(arguments[2]); round > 0; round--) first(microseconds), second(microseconds);
}
