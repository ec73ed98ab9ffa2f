// Usage: stuck_ranks RANK
// That rank never reaches the fourth reduction. With no such rank, the job goes on for ever.
#include <mpi.h>

#include "orders.h"

__attribute__((noinline)) static void await_input(void) {
    for (;;) sleep(1);
}

int main(int count, char **arguments) {
    int rank;
    double mine = 1, sum;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY, 0, 0, 0);
    prctl(PR_SET_PDEATHSIG, 9);
    for (long step = 0;; step++) {
        if (step == 3 && rank == 0) say_ready();
        if (step == 3 && rank == atoi(arguments[1])) await_input();
        if (rank == 1) usleep(20000);
        MPI_Allreduce(&mine, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);  // at reduce
    }
}
