// Calls `getppid` from more threads, or from more places, than the agent can trace.
#include <pthread.h>

#include "orders.h"

#define TEN(x) x x x x x x x x x x
enum { THREADS = 1500 };

static pthread_barrier_t all_have_called;

static void *call(void *unused) {
    getppid();
    pthread_barrier_wait(&all_have_called);
    return NULL;
}

int main(int count, char **arguments) {
    static pthread_t threads[THREADS];
    const char *order = arguments[1];
    if (IS("places")) { TEN(TEN(TEN(TEN(getppid();)))) }
    if (IS("threads")) {
        pthread_barrier_init(&all_have_called, NULL, THREADS);
        for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, call, NULL) == 0);
        for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    }
    say("ok", 0);
}
