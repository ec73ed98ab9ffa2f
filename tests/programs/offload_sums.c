// Adds to an array in an OpenMP target region, which copies it there and back, and checks the sums.
#include <omp.h>

// The GPU's half of the compilation could not assemble the reference that this would add.
#define NOTHING_TO_TRACE
#include "orders.h"

enum { COUNT = 256 };

static long add(const char *order, long number) {
    static int launched, kept[COUNT];
    int *values = kept;
    for (long round = 0; round < number; round++, launched++) {
#pragma omp target teams distribute parallel for map(tofrom : values[0 : COUNT]) num_teams(2) thread_limit(128)
        for (int i = 0; i < COUNT; i++) values[i] += !omp_is_initial_device();
    }
    CHECK(values[0] == launched && values[COUNT - 1] == launched);
    return now(CLOCK_BOOTTIME);
}

int main(void) {
    add("", 1);
    obey(add);
    say("ok", 0);
}
