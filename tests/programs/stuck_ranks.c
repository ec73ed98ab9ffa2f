// Usage: stuck_ranks RANK [jump]
// That rank never reaches the fourth reduction. With no such rank, the job goes on for ever.
#include <mpi.h>

#include "orders.h"

__attribute__((noinline)) static void await_input(void) {
    for (;;) sleep(1);
}

// The compiler makes these calls jumps, and the loop keeps nothing that changes on its stack.
static volatile long step;
static double mine = 1, sum;

__attribute__((noinline)) static void combine(void) {
    if (step < 0) MPI_Barrier(MPI_COMM_WORLD);
    else MPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

int main(int count, char **arguments) {
    int rank;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    prctl(PR_SET_PDEATHSIG, 9);
    for (;; step++) {
        if (step == 3 && rank == 0) say_ready();
        if (step == 3 && rank == atoi(arguments[1])) await_input();
        if (rank == 1) usleep(20000);
        if (count > 2) combine();
        else MPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);  // at reduce
    }
}
