// Four threads, whose work is as the argument says.
#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <time.h>

#define THREADS 4
#define SLICES 160

static double cpu_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

#define BURNER(name, factor)                                                \
    __attribute__((noinline)) void name(double ms) {                        \
        volatile double sum = 1;                                            \
        for (double end = cpu_ms() + ms; cpu_ms() < end;)                   \
            for (int turn = 0; turn < 20000; turn++) sum = sum * factor + 1; \
    }
BURNER(relax, 0.5)
BURNER(compress, 0.25)

// Thread 0 gets 1 part, and the last 7.
static double uneven_ms(long thread) { return 50.0 * (2 * thread + 1); }

static void *uneven(void *thread) {
    relax(uneven_ms((long)thread));
    return NULL;
}

static void *two_jobs(void *thread) {
    if ((long)thread == 0) compress(500);
    else relax(60);
    return NULL;
}

static void *with_spares(void *thread) {
    relax((long)thread == 0 ? 400 : 5);
    return NULL;
}

// Thread 0 has a core to itself, if there is a second one, and the others share one.
static void crowd(long thread) {
    cpu_set_t allowed, one;
    sched_getaffinity(0, sizeof allowed, &allowed);
    int skipped = thread > 0 && CPU_COUNT(&allowed) > 1;
    for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, &allowed) && skipped-- == 0) {
            CPU_ZERO(&one);
            CPU_SET(cpu, &one);
            sched_setaffinity(0, sizeof one, &one);
        }
}

static void *from_queue(void *thread) {
    static int taken;
    crowd((long)thread);
    while (__atomic_fetch_add(&taken, 1, __ATOMIC_RELAXED) < SLICES) relax(5);
    return NULL;
}

static void pool(void *(*routine)(void *)) {
    pthread_t threads[THREADS];
    for (long thread = 0; thread < THREADS; thread++)
        pthread_create(&threads[thread], NULL, routine, (void *)thread);
    for (int thread = 0; thread < THREADS; thread++) pthread_join(threads[thread], NULL);
}

int omp_get_thread_num(void);

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    if (!strcmp(mode, "pool-uneven")) pool(uneven);
    if (!strcmp(mode, "pool-two-jobs")) pool(two_jobs);
    if (!strcmp(mode, "pool-spares")) pool(with_spares);
    if (!strcmp(mode, "pool-queue")) pool(from_queue);
    if (!strcmp(mode, "omp-uneven"))
        for (int round = 0; round < 5; round++) {
#pragma omp parallel for schedule(static) num_threads(THREADS)
            for (long thread = 0; thread < THREADS; thread++) relax(uneven_ms(thread) / 5);
        }
    if (!strcmp(mode, "omp-even")) {
        relax(300);
#pragma omp parallel for schedule(static) num_threads(THREADS)
        for (int slice = 0; slice < SLICES; slice++) relax(3);
    }
    if (!strcmp(mode, "omp-dynamic")) {
#pragma omp parallel num_threads(THREADS)
        {
            crowd(omp_get_thread_num());
#pragma omp for schedule(dynamic)
            for (int slice = 0; slice < SLICES; slice++) relax(5);
        }
    }
}
