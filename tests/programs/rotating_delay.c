// Usage: rotating_delay DIRECTORY
// Four ranks reduce in a loop until DIRECTORY/go exists. Then, in each of 100 steps, one rank is
// delayed in one of three functions before a call that has a function of its own, such as step_42.
// Each rank writes to DIRECTORY/RANK when it entered each of those calls.
#include <mpi.h>

#include "orders.h"

enum { RANKS = 4, STEPS = 100, DELAY_MS = 25 };

static int rank;
static MPI_Comm pair;
static long long entered[STEPS];

__attribute__((noinline)) static void refine(void) { BURN(DELAY_MS); }

__attribute__((noinline)) static void repartition(void) {
    BURN(DELAY_MS);
    // This keeps the compiler from folding the two functions into one.
    __asm__ volatile("nop");
}

__attribute__((noinline)) static void read_input(void) {
    usleep(2 * DELAY_MS * 1000);
    __asm__ volatile("nop");
}

static long long now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

// Returns the kind of call that ends the step: among all, within a pair, or around a ring.
__attribute__((noinline)) static int begin(int step) {
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == step % RANKS) (step % 3 == 0 ? refine : step % 3 == 1 ? repartition : read_input)();
    entered[step] = now_ns();
    return step / 12 % 3;
}

#define STEP(number)                                                                           \
    __attribute__((noinline)) static void step_##number(void) {                                \
        int kind = begin(1##number - 100), sum;                                                \
        if (kind < 2)                                                                          \
            MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, kind == 0 ? MPI_COMM_WORLD : pair); \
        else                                                                                   \
            MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % RANKS, 0, &sum, 1, MPI_INT,           \
                         (rank + RANKS - 1) % RANKS, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);    \
    }
#define CALL(number) step_##number();
#define TEN(DO, tens) \
    DO(tens##0) DO(tens##1) DO(tens##2) DO(tens##3) DO(tens##4) \
    DO(tens##5) DO(tens##6) DO(tens##7) DO(tens##8) DO(tens##9)
#define ALL(DO) \
    TEN(DO, 0) TEN(DO, 1) TEN(DO, 2) TEN(DO, 3) TEN(DO, 4) \
    TEN(DO, 5) TEN(DO, 6) TEN(DO, 7) TEN(DO, 8) TEN(DO, 9)

ALL(STEP)

int main(int count, char **arguments) {
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, -rank, &pair);
    if (chdir(arguments[1]) != 0) return 1;
    printf("ready %d\n", getpid());
    fflush(stdout);
    // Recorders that attach one after another each see a different number of these.
    for (int go = 0, sum; !go; usleep(2000)) {
        go = access("go", F_OK) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &go, 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, pair);
        MPI_Sendrecv_replace(&sum, 1, MPI_INT, (rank + 1) % RANKS, 0, (rank + RANKS - 1) % RANKS, 0,
                             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    }
    ALL(CALL)

    FILE *file = fopen((char[]){'0' + rank, 0}, "w");
    for (int step = 0; step < STEPS; step++) fprintf(file, "%lld\n", entered[step]);
    fclose(file);
    MPI_Finalize();
}
