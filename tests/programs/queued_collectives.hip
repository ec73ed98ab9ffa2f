// Usage: queued_collectives FILE
// One rank calls the library of mock_nccl.c, which has it launch a kernel for each all-reduce.
#include <hip/hip_runtime.h>
#include <string.h>

struct ncclUniqueId { char internal[128]; };
extern "C" int ncclCommInitRank(void **comm, int nranks, ncclUniqueId id, int rank);
extern "C" int ncclAllReduce(const void *, void *, size_t count, int type, int op, void *comm, void (*)());

__global__ void ncclDevKernel_Generic() {}

static void launch() { ncclDevKernel_Generic<<<1, 64>>>(); }

int main(int, char **arguments) {
    ncclUniqueId id = {};
    void *comm;
    strncpy(id.internal, arguments[1], sizeof id - 1);
    ncclCommInitRank(&comm, 1, id, 0);
    for (int step = 0; step < 3; step++) ncclAllReduce(0, 0, 100, 8, 0, comm, launch);
    return hipDeviceSynchronize();
}
