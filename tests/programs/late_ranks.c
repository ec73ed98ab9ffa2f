// Usage: late_ranks phases|turns|sleeps
// phases: rank 0 is slow before each barrier, and rank 1 before each reduction.
// turns: between two barriers, each rank works while the other waits for its message.
// sleeps: rank 1 sleeps before each barrier.
#include <mpi.h>

#include "orders.h"

__attribute__((noinline)) static void fluid(int milliseconds) { BURN(milliseconds); }

__attribute__((noinline)) static void chemistry(int milliseconds) {
    BURN(milliseconds);
    // This keeps the compiler from folding the two functions into one.
    __asm__ volatile("nop");
}

static void two_phases(int rank) {
    int sum;
    fluid(rank == 0 ? 40 : 2);
    MPI_Barrier(MPI_COMM_WORLD);
    chemistry(rank == 1 ? 40 : 2);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

static void take_turns(int rank) {
    for (int worker = 0; worker < 2; worker++) {
        int token = 0;
        if (rank == worker) {
            usleep(30000);
            MPI_Send(&token, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(&token, 1, MPI_INT, worker, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

__attribute__((noinline)) static void await_input(int rank) {
    if (rank == 1) usleep(40000);
    MPI_Barrier(MPI_COMM_WORLD);
}

int main(int count, char **arguments) {
    int rank;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 25; step++) {
        if (strcmp(arguments[1], "phases") == 0) two_phases(rank);
        if (strcmp(arguments[1], "turns") == 0) take_turns(rank);
        if (strcmp(arguments[1], "sleeps") == 0) await_input(rank);
    }
    MPI_Finalize();
}
