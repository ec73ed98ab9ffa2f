// MPI loops with one fault each, and the same loops without it. Rank 0 prints how long its loop took.
//   advice_ranks FAULT faulty|fixed
// Where the work stands for a GPU's or a disk's it is a sleep, so that ranks need no core of their own.
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { STEPS = 50, VALUES = 4 << 20 };

__attribute__((noinline)) void solve(int microseconds) {
    if (usleep(microseconds)) abort();
}

__attribute__((noinline)) void refine_mesh(void) {
    if (usleep(15000)) abort();  // line: late
}

static long own_time_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

// It takes a set time of its core, so that a slower core does not make its rank late.
__attribute__((noinline)) void compute(void) {
    for (long end_ns = own_time_ns() + 20000000; own_time_ns() < end_ns;)
        for (volatile long turn = 0; turn < 50000; turn++) {}
}

static void poll_for_others(int rank) {
    MPI_Request request;
    if (rank == 1) solve(2000);
    MPI_Ibarrier(MPI_COMM_WORLD, &request);
    for (int is_done = 0; !is_done;) MPI_Test(&request, &is_done, MPI_STATUS_IGNORE);
}

// Binds the process to the first of the cores that it may use, or to the `nth` after that.
static void bind_to(int nth) {
    cpu_set_t allowed, one;
    CPU_ZERO(&one);
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, &allowed) && nth-- == 0) CPU_SET(core, &one);
    if (sched_setaffinity(0, sizeof one, &one)) abort();
}

int main(int count, char** arguments) {
    const char* fault = arguments[1];
    int is_fixed = !strcmp(arguments[2], "fixed"), rank;
    double* values = calloc(VALUES, sizeof *values);
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (!strcmp(fault, "cores")) bind_to(is_fixed ? rank : 0);
    int sent = !strcmp(fault, "communication") && !is_fixed ? VALUES : 1;
    MPI_Allreduce(MPI_IN_PLACE, values, sent, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

    double start = MPI_Wtime();
    for (int step = 0; step < STEPS; step++) {
        int is_chain = !strcmp(fault, "chain") && !is_fixed;
        if (is_chain && rank == 1) MPI_Barrier(MPI_COMM_WORLD);
        if (!strcmp(fault, "cores")) compute();
        else solve(10000);
        if (is_chain && rank == 0) MPI_Barrier(MPI_COMM_WORLD);
        if (!strcmp(fault, "poll")) poll_for_others(rank);
        if (!strcmp(fault, "late") && !is_fixed && rank == 1) refine_mesh();
        if (!strcmp(fault, "rotating") && !is_fixed && rank == step % 2) refine_mesh();
        MPI_Allreduce(MPI_IN_PLACE, values, sent, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);  // line: communication
    }
    if (rank == 0) printf("took %.0f\n", 1e9 * (MPI_Wtime() - start));
    return MPI_Finalize();
}
