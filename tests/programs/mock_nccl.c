// Usage: mock_nccl RANK FILE
// Four ranks call a stand-in for NCCL, which has the signatures of nccl.h. Rank 3 is late for the
// reductions of its half. Built with -DLIBRARY, it is that stand-in, which does on the host what
// NCCL does in a kernel: an all-reduce returns once all members have counted themselves in FILE.
#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

typedef struct { char internal[128]; } ncclUniqueId;
typedef struct ncclComm { int size, rank, calls; atomic_int *arrivals; } *ncclComm_t;
enum { ncclFloat32 = 7, ncclBfloat16 = 9, ncclSum = 0 };

int ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId id, int rank);
int ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm, void *config);
int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, ncclComm_t comm, void *stream);
int ncclSend(const void *from, size_t count, int type, int peer, ncclComm_t comm, void *stream);
int ncclRecv(void *to, size_t count, int type, int peer, ncclComm_t comm, void *stream);
int ncclGroupStart(void);
int ncclGroupEnd(void);

#ifdef LIBRARY
int ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId id, int rank) {
    void *shared = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, open(id.internal, O_RDWR), 0);
    *(*comm = malloc(sizeof **comm)) = (struct ncclComm){nranks, rank, 0, shared};
    return 0;
}
int ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t *newcomm, void *config) {
    *(*newcomm = malloc(sizeof *comm)) = (struct ncclComm){2, key, 0, comm->arrivals + 1 + color};
    return 0;
}
int ncclAllReduce(const void *from, void *to, size_t count, int type, int op, ncclComm_t comm, void *stream) {
    // A test that has a GPU gives, in place of a stream, a function that launches the kernel.
    if (stream) ((void (*)(void))stream)();
    comm->calls++, ++*comm->arrivals;
    while (*comm->arrivals < comm->calls * comm->size) usleep(100);
    return 0;
}
int ncclCommCount(const ncclComm_t comm, int *count) { return *count = comm->size, 0; }
int ncclCommUserRank(const ncclComm_t comm, int *rank) { return *rank = comm->rank, 0; }
int ncclSend(const void *from, size_t count, int type, int peer, ncclComm_t comm, void *stream) { return 0; }
int ncclRecv(void *to, size_t count, int type, int peer, ncclComm_t comm, void *stream) { return 0; }
int ncclGroupStart(void) { return 0; }
int ncclGroupEnd(void) { return 0; }
#else
int main(int count, char **arguments) {
    int rank = atoi(arguments[1]);
    ncclUniqueId id = {0};
    ncclComm_t world, half;
    strncpy(id.internal, arguments[2], sizeof id - 1);
    ncclCommInitRank(&world, 4, id, rank);
    ncclCommSplit(world, rank % 2, rank / 2, &half, 0);
    for (int step = 0; step < 5; step++) {
        ncclAllReduce(0, 0, 1, ncclFloat32, ncclSum, world, 0);
        if (rank == 3) usleep(100000);
        ncclAllReduce(0, 0, 1000, ncclBfloat16, ncclSum, half, 0);
    }
    ncclGroupStart();
    ncclSend(0, 10 + rank, ncclFloat32, 1 - rank / 2, half, 0);
    ncclRecv(0, 10 + (rank ^ 2), ncclFloat32, 1 - rank / 2, half, 0);
    ncclGroupEnd();
}
#endif
