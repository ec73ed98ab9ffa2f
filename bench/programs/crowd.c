// Starts 64 processes of 16 threads that wait. The last process's main thread waits somewhere else.
// It prints their ids on one line, once all have started.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

enum { PROCESSES = 64, THREADS = 16, DEPTH = 8 };

static pthread_mutex_t taken = PTHREAD_MUTEX_INITIALIZER;

__attribute__((noinline)) static long descend(long depth) {
    volatile long result = depth ? descend(depth - 1) : pause();
    return result;
}

static void *work(void *unused) { return (void *)descend(DEPTH); }

int main(void) {
    int started[2];
    if (pipe(started)) return 1;
    for (int each = 1; each <= PROCESSES; each++) {
        pid_t child = fork();
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
            pthread_t thread;
            for (int other = 1; other < THREADS; other++) pthread_create(&thread, NULL, work, NULL);
            if (write(started[1], "", 1) != 1) return 1;
            while (each == PROCESSES) pthread_mutex_lock(&taken);
            pthread_join(thread, NULL);
        }
        if (read(started[0], &(char){0}, 1) != 1) return 1;
        printf("%d%c", child, each == PROCESSES ? '\n' : ' ');
        fflush(stdout);
    }
    pause();
}
