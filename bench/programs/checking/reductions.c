// Sums the ranks' numbers over and over for two seconds, and checks each sum.
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int rank, size, is_done = 0;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    double end = MPI_Wtime() + 2;
    for (int turn = 0; !is_done; turn++) {
        int own = rank + turn, sum;
        MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        if (sum != size * turn + size * (size - 1) / 2) MPI_Abort(MPI_COMM_WORLD, 1);
        is_done = MPI_Wtime() > end;
        MPI_Bcast(&is_done, 1, MPI_INT, 0, MPI_COMM_WORLD);
        usleep(1000);
    }
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
