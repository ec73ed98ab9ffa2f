// Four ranks make calls of known sizes between known ranks. Each function is one case.
#include <assert.h>
#include <mpi.h>

#define CASE __attribute__((noinline)) static void
#define WORLD MPI_COMM_WORLD

static int rank, next, previous;
static double out[4096], in[4096];

CASE ring(void) {
    MPI_Request requests[3];
    MPI_Irecv(in, 4096, MPI_DOUBLE, previous, 1, WORLD, &requests[0]);
    MPI_Isend(out, 100 + rank, MPI_DOUBLE, next, 1, WORLD, &requests[1]);
    MPI_Isend(out, 1, MPI_DOUBLE, MPI_PROC_NULL, 1, WORLD, &requests[2]);
    MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
}

CASE wildcards(void) {
    if (rank != 0) {
        MPI_Send(out, rank, MPI_INT, 0, 10 + rank, WORLD);
        return;
    }
    MPI_Status statuses[2];
    MPI_Request requests[2];
    MPI_Recv(in, 9, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, statuses);
    for (int i = 0; i < 2; i++)
        MPI_Irecv(in + 9 * i, 9, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[i]);
    for (int left = 2, ended, indices[2]; left > 0; left -= ended)
        MPI_Testsome(2, requests, &ended, indices, statuses);
}

CASE persistent(void) {
    MPI_Request requests[2];
    MPI_Recv_init(in, 5, MPI_FLOAT, next, 2, WORLD, &requests[0]);
    MPI_Send_init(out, 5, MPI_FLOAT, previous, 2, WORLD, &requests[1]);
    for (int round = 0, index; round < 3; round++) {
        MPI_Startall(2, requests);
        for (int i = 0; i < 2; i++) MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

// The second communicator and datatype are likely to get the handles of the first.
CASE reused_handles(void) {
    for (int round = 0; round < 2; round++) {
        MPI_Comm half;
        MPI_Datatype column;
        int own;
        MPI_Comm_split(WORLD, round == 0 ? rank % 2 : rank / 2, -rank, &half);
        MPI_Comm_rank(half, &own);
        MPI_Type_vector(1000 * (round + 1), 1, 2, MPI_CHAR, &column);
        MPI_Type_commit(&column);
        if (own == 0)
            MPI_Ssend(out, 1, column, 1, 3, half);
        else
            MPI_Recv(in, 1, column, 0, 3, half, MPI_STATUS_IGNORE);
        MPI_Type_free(&column);
        MPI_Comm_free(&half);
    }
}

// What MPI ignores on a rank is not valid there.
CASE collectives(void) {
    int counts[] = {1, 2, 3, 4}, places[] = {0, 10, 20, 30}, is_root = rank == 2;
    int own[] = {rank + 1, rank + 1, rank + 1, rank + 1};
    MPI_Datatype at_root = is_root ? MPI_INT : MPI_DATATYPE_NULL;
    MPI_Datatype elsewhere = is_root ? MPI_DATATYPE_NULL : MPI_INT;
    MPI_Request request;
    MPI_Bcast(out, 7, MPI_DOUBLE, 2, WORLD);
    MPI_Reduce(out, in, 3, MPI_DOUBLE, MPI_SUM, 2, WORLD);
    MPI_Gather(is_root ? MPI_IN_PLACE : out, 6, elsewhere, in, 6, at_root, 2, WORLD);
    MPI_Scatterv(out, is_root ? counts : 0, is_root ? places : 0, at_root, in, rank + 1, MPI_INT, 2, WORLD);
    MPI_Allgatherv(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, in, counts, places, MPI_SHORT, WORLD);
    MPI_Alltoall(out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    MPI_Alltoallv(out, own, places, MPI_INT, in, counts, places, MPI_INT, WORLD);
    MPI_Iallreduce(out, in, 11, MPI_DOUBLE, MPI_SUM, WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

// Only the duplicate returns errors, so a question about a bad handle would end the job.
CASE mistakes(void) {
    MPI_Comm lenient;
    MPI_Comm_dup(WORLD, &lenient);
    MPI_Comm_set_errhandler(lenient, MPI_ERRORS_RETURN);
    assert(MPI_Send(out, 1, MPI_DATATYPE_NULL, next, 0, lenient) != MPI_SUCCESS);
    assert(MPI_Send(out, 1, MPI_INT, 99, 0, lenient) != MPI_SUCCESS);
    MPI_Comm_free(&lenient);
}

CASE between_groups(void) {
    MPI_Comm half, both;
    MPI_Comm_split(WORLD, rank / 2, rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, rank < 2 ? 2 : 0, 4, &both);
    MPI_Bcast(out, 1, MPI_INT, rank == 0 ? MPI_ROOT : rank == 1 ? MPI_PROC_NULL : 0, both);
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
}

int main(int count, char **arguments) {
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(WORLD, &rank);
    next = (rank + 1) % 4, previous = (rank + 3) % 4;
    void (*volatile cases[])(void) = {ring, wildcards, persistent, reused_handles, collectives, mistakes, between_groups};
    for (int i = 0; i < 7; i++) {
        cases[i]();
        MPI_Barrier(WORLD);
    }
    MPI_Finalize();
}
