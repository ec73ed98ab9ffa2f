// Passes once through each of a number of regions, or starts a number of workers that have one each.
#include <papi.h>
#include <sys/wait.h>

#include "orders.h"

static void pass(const char *name, long turns) {
    CHECK(PAPI_hl_region_begin(name) == PAPI_OK);
    for (long turn = 0; turn < turns; turn++) __asm__ volatile("");
    CHECK(PAPI_hl_region_end(name) == PAPI_OK);
}

int main(int count, char **arguments) {
    const char *order = arguments[1];
    long number = atol(arguments[2]);
    if (IS("work")) return pass("work", number), 0;
    for (long i = 0; IS("names") && i < number; i++) {
        char name[64];
        snprintf(name, sizeof name, "request %ld of the day", i);
        pass(name, 0);
    }
    for (long i = 0; IS("workers") && i < number; i++) {
        int status;
        if (fork() == 0) execl(arguments[0], arguments[0], "work", "3000000", NULL), _exit(1);
        CHECK(wait(&status) > 0 && status == 0);
    }
    printf("ended %lld\n", (long long)now(CLOCK_MONOTONIC));
}
