// Usage: late_ranks phases|turns
// phases: rank 0 is slow before each barrier, and rank 1 before each reduction.
// turns: between two barriers, each rank works while the other waits for its message.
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

int main(int count, char **arguments) {
    int rank;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 25; step++) {
        strcmp(arguments[1], "phases") == 0 ? two_phases(rank) : take_turns(rank);
    }
    MPI_Finalize();
}
