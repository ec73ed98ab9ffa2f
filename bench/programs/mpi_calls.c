// Usage: mpi_calls BURSTS CALLS
// Prints the processor time of one MPI_Allreduce in a job of one rank, in nanoseconds, from the
// median burst.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int by_value(const void *a, const void *b) {
    return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

int main(int count, char **arguments) {
    long bursts = atol(arguments[1]), calls = atol(arguments[2]);
    double each_ns[bursts], sum = 0;
    MPI_Init(&count, &arguments);
    for (long burst = 0; burst < bursts; burst++) {
        struct timespec began, ended;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &began);
        for (long call = 0; call < calls; call++)
            MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &ended);
        each_ns[burst] = ((ended.tv_sec - began.tv_sec) * 1e9 + ended.tv_nsec - began.tv_nsec) / calls;
        // So that neither tracer falls behind and drops calls.
        usleep(40000);
    }
    qsort(each_ns, bursts, sizeof(double), by_value);
    printf("%f\n", each_ns[bursts / 2]);
    MPI_Finalize();
}
