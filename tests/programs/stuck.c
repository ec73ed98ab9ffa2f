// Usage: stuck SCENE
// Gets stuck in the way that SCENE names. A comment that starts with "at" marks a line for the tests.
#define NOTHING_TO_TRACE
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>

#include "orders.h"

#define FUNCTION __attribute__((noinline, noclone)) static

static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER, audit;
static struct {
    long rows[5];
    pthread_rwlock_t lock;
} table = {.lock = PTHREAD_RWLOCK_INITIALIZER};
static pthread_barrier_t all_hold;
static volatile long turns;

FUNCTION pthread_t start(void *(*work)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, work, argument) == 0);
    return thread;
}

// Its array needs a frame pointer, which the kernel does not show for a blocked thread.
FUNCTION void rest(int length) {
    volatile char array[length];
    for (array[0] = 0;; array[0]++) pause();  // at rest
}

FUNCTION void *post(void *unused) {
    say("post", gettid());
    pthread_mutex_lock(&ledger);
    pthread_barrier_wait(&all_hold);
    CHECK(pthread_rwlock_rdlock(&table.lock) == 0);  // at post
    return unused;
}

FUNCTION void *reindex(void *unused) {
    say("reindex", gettid());
    pthread_rwlock_wrlock(&table.lock);
    pthread_barrier_wait(&all_hold);
    CHECK(pthread_mutex_lock(&audit) == 0);  // at reindex
    return unused;
}

FUNCTION void *worker(void *length) {
    rest((long)length);
    return NULL;
}

FUNCTION void *take(void *lock) {
    CHECK(pthread_mutex_lock(lock) == 0);  // at take
    return NULL;
}

FUNCTION void *spin(void *unused) {
    for (;;) {
        turns++;
        turns += 2;
    }
    return unused;
}

FUNCTION void *contend(void *unused) {
    for (;;) {
        pthread_mutex_lock(&ledger);
        usleep(1000);
        pthread_mutex_unlock(&ledger);
        usleep(100);
    }
    return unused;
}

static void make(pthread_mutex_t *lock, int protocol, int sharing) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setprotocol(&kind, protocol);
    pthread_mutexattr_setpshared(&kind, sharing);
    CHECK(pthread_mutex_init(lock, &kind) == 0);
}

int main(int count, char **arguments) {
    const char *order = arguments[1];
    say_ready();
    if (IS("cycle")) {
        make(&audit, PTHREAD_PRIO_INHERIT, PTHREAD_PROCESS_PRIVATE);
        pthread_barrier_init(&all_hold, NULL, 3);
        pthread_mutex_lock(&audit);
        for (int each = 0; each < 5; each++) start(worker, (void *)100);
        pthread_t poster = start(post, NULL);
        usleep(10000);
        start(reindex, NULL);
        pthread_barrier_wait(&all_hold);
        CHECK(pthread_join(poster, NULL) == 0);  // at join
    } else if (IS("twice")) {
        take(&ledger);
        take(&ledger);
    } else if (IS("abandoned")) {
        pthread_join(start(take, &ledger), NULL);
        take(&ledger);
    } else if (IS("shared")) {
        void *lock = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        make(lock, PTHREAD_PRIO_NONE, PTHREAD_PROCESS_SHARED);
        take(lock);
        if (fork()) rest(count);
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        say_ready();
        take(lock);
    } else if (IS("vfork")) {
        if (vfork() == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            for (;;) pause();
        }
    } else if (IS("busy")) {
        start(spin, NULL);
        start(spin, NULL);
        for (int each = 0; each < 3; each++) start(contend, NULL);
        pthread_join(start(worker, (void *)100), NULL);
    }
    return 1;
}
