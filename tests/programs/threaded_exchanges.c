// Usage: threaded_exchanges FILE
// Until FILE exists, two threads of each of two ranks make, use and free communicators and
// datatypes, and check what they receive. Thread N sends 8 * (N + 1) bytes with the tag N.
#include <assert.h>
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static const char *stop_file;
static MPI_Comm parents[2];
static int rank;

static void *exchange(void *number) {
    int thread = (long)number;
    for (long round = 0, stop = 0; !stop; round++) {
        MPI_Comm comm;
        MPI_Datatype type;
        long out[2] = {round + rank, round + rank}, in[2];
        MPI_Comm_split(parents[thread], 0, round % 2 ? rank : -rank, &comm);
        MPI_Type_contiguous(thread + 1, MPI_LONG, &type);
        MPI_Type_commit(&type);
        int other = round % 2 ? 1 - rank : rank;
        MPI_Sendrecv(out, 1, type, other, thread, in, 1, type, other, thread, comm, MPI_STATUS_IGNORE);
        assert(in[thread] == round + 1 - rank);
        stop = access(stop_file, F_OK) == 0;
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_LONG, MPI_MAX, comm);
        MPI_Type_free(&type);
        MPI_Comm_free(&comm);
        usleep(500);
    }
    return 0;
}

int main(int count, char **arguments) {
    int level;
    pthread_t second;
    stop_file = arguments[1];
    MPI_Init_thread(&count, &arguments, MPI_THREAD_MULTIPLE, &level);
    assert(level == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int thread = 0; thread < 2; thread++) MPI_Comm_dup(MPI_COMM_WORLD, &parents[thread]);
    pthread_create(&second, 0, exchange, (void *)1);
    if (rank == 0) printf("ready %d\n", getpid()), fflush(stdout);
    exchange(0);
    pthread_join(second, 0);
    MPI_Finalize();
}
