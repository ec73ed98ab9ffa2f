// Static functions whose calls and arguments are known by construction. It checks all their results.
#define NOTHING_TO_TRACE
#include <dlfcn.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "orders.h"

#ifdef __clang__
#define KEPT __attribute__((noinline, used))
#else
#define KEPT __attribute__((noipa))
#endif

struct __attribute__((packed)) tight { char a; long b; };
struct large { long a, b, c; };

KEPT static int step(double weight, int kind, unsigned char small) { return kind * 100 + small + (weight > 0); }
KEPT static double half(float value) { return value / 2; }
KEPT static long many(int a, int b, int c, int d, int e, int f, int g, short h) { return a + b + c + d + e + f + g + h; }
KEPT static struct large make(int seed) { return (struct large){seed, seed + 1, seed + 2}; }
KEPT static long total(struct large all, int more) { return all.a + all.b + all.c + more; }
KEPT static struct tight pack(int seed) { return (struct tight){1, seed}; }
KEPT static int old_style(value) float value; { return value * 4; }
KEPT static int is_huge(unsigned long number) { return number > 1ul << 60; }
KEPT static void nap(long milliseconds) { usleep(milliseconds * 1000); }
KEPT static long forward(long number) { return many(number, 0, 0, 0, 0, 0, 0, 0); }
KEPT static long hop(long number) { return forward(number + 1); }
KEPT static void descend(int depth) {
    if (depth) descend(depth - 1);
    nap(10);
    __asm__ volatile("");
}
__attribute__((always_inline)) static inline int folded(int number) { return step(0, number, 0) + 1; }

static jmp_buf back;
KEPT static void flee(int number) { if (number % 2) longjmp(back, 1); }

KEPT static void left(void) { CHECK(step(0.5, -1, 200) == 101); }
KEPT static void right(void) { CHECK(step(1.5, 2, 0) == 201); }

static void *steps(void *count) {
    for (long i = 0; i < (long)count; i++) left(), right(), right();
    return NULL;
}

static volatile int is_spinning;
static void *spin(void *unused) {
    while (is_spinning) CHECK(!steps((void *)1) && hop(1) == 2);
    return unused;
}

static long carry_out(const char *order, long number) {
    static pthread_t threads[4];
    if (IS("steps")) steps((void *)number);
    else if (IS("values")) {
        CHECK(half(3) == 1.5 && many(1, 2, 3, 4, 5, 6, 7, -8) == 20 && total(make(10), 4) == 37);
        CHECK(folded(0) == 1 && pack(6).b == 6 && old_style(2.5) == 10);
        CHECK(!is_huge(1ul << 60) && is_huge((1ul << 60) + 1) && is_huge(-1));
    } else if (IS("coroutine")) {
        ucontext_t here, there;
        char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        CHECK(!mprotect(pages, 4096, PROT_NONE) && !getcontext(&there));
        there.uc_stack = (stack_t){.ss_sp = pages + 4096, .ss_size = number}, there.uc_link = &here;
        makecontext(&there, left, 0);
        CHECK(!swapcontext(&here, &there));
    } else if (IS("hop")) for (long i = 0; i < number; i++) CHECK(hop(i) == i + 1);
    else if (IS("descend")) descend(number);
    else if (IS("flee")) { for (volatile int i = 0; i < number; i++) if (!setjmp(back)) flee(i); }
    else if (IS("threads")) {
        for (int i = 0; i < 4; i++) CHECK(!pthread_create(&threads[i], NULL, steps, (void *)number));
        for (int i = 0; i < 4; i++) CHECK(!pthread_join(threads[i], NULL));
    } else if (IS("spin")) {
        is_spinning = 1;
        for (int i = 0; i < 2; i++) CHECK(!pthread_create(&threads[i], NULL, spin, NULL));
    } else if (IS("rest")) {
        is_spinning = 0;
        for (int i = 0; i < 2; i++) CHECK(!pthread_join(threads[i], NULL));
    } else if (IS("fork")) {
        if (fork() == 0) steps((void *)number), _exit(0);
        int status;
        CHECK(wait(&status) > 0 && status == 0);
#ifdef PLUGINS
    } else if (IS("plugin")) {
        void *plugin = dlopen((const char *[]){PLUGINS}[number % 2], RTLD_NOW);
        CHECK(plugin);
        ((void (*)(long))dlsym(plugin, "run_steps"))(number);
        CHECK(!dlclose(plugin));
#endif
    } else CHECK(!"a known order");
    return 0;
}

void run_steps(long count) { steps((void *)count); }

int main(void) {
    obey(carry_out);
    say("ok", 0);
}
