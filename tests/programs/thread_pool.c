// Has many idle threads. An order makes the last of them work, and start a thread and a process.
#include <pthread.h>
#include <sys/wait.h>

#include "orders.h"

__attribute__((noinline)) void in_old_thread(void) { BURN(200); }
__attribute__((noinline)) void in_new_thread(void) { BURN(200); }
__attribute__((noinline)) void in_new_process(void) { BURN(200); }

static pthread_barrier_t order_given;
static pthread_t last;

static void *idle(void *unused) { return pause(), NULL; }
static void *newcomer(void *unused) { return in_new_thread(), NULL; }

static void *worker(void *unused) {
    pthread_t thread;
    pthread_barrier_wait(&order_given);
    in_old_thread();
    CHECK(pthread_create(&thread, NULL, newcomer, NULL) == 0);
    pthread_join(thread, NULL);
    pid_t child = fork();
    if (child == 0) in_new_process(), _exit(0);
    waitpid(child, NULL, 0);
    return NULL;
}

static long carry_out(const char *order, long number) {
    pthread_barrier_wait(&order_given);
    return pthread_join(last, NULL);
}

int main(int count, char **arguments) {
    pthread_barrier_init(&order_given, NULL, 2);
    for (int left = atoi(arguments[1]); left > 0; left--)
        CHECK(pthread_create(&last, NULL, left > 1 ? idle : worker, NULL) == 0);
    obey(carry_out);
    say("ok", 0);
}
