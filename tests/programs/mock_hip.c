// A stand-in for libamdhip64 of any VERSION. Its records are those of HIP 6, but for EXTRA_WORDS.
#include <fcntl.h>

#include "orders.h"

typedef int Callback(uint32_t domain, uint32_t operation, void *data);
enum { GPU_WORK = 2, API = 3, DISPATCH = 0, COPY = 1, TASK = 0x11f1, HOST_TO_DEVICE = 0x11f4 };

struct Work {
    uint32_t domain, kind, operation;
    uint64_t correlation, begin, end;
    int device;
    uint64_t queue, detail;
};

#ifndef EXTRA_WORDS
#define EXTRA_WORDS 0
#endif

struct Call {
    uint64_t words[192 + EXTRA_WORDS];
    void (*on_enter)(uint32_t, void *), (*on_exit)(uint32_t, void *);
};

static Callback *volatile slot;
static long seen_by_rival;
static char kernel_name[256] = "mock";

static int rival(uint32_t domain, uint32_t operation, void *data) {
    seen_by_rival += domain == GPU_WORK && operation == DISPATCH;
    return -1;
}

#ifndef NO_HOOK
void hipRegisterTracerCallback(Callback *callback) { slot = callback; }
#endif
const char *hipApiName(uint32_t operation) { return operation == 1 ? "hipMock" : "unknown"; }
int hipRuntimeGetVersion(int *version) { return *version = VERSION, 0; }

// An entry point, which the library reaches as a program would.
__attribute__((noinline)) void hipMock(void) {
    Callback *callback = slot;
    if (!callback) return;
    struct Call call;
    static struct Call untouched;
    memset(&call, 0xa5, sizeof call);
    memset(&untouched, 0xa5, sizeof call);
    if (callback(API, 1, &call) == 0) {
        if (call.on_enter) call.on_enter(1, &call);
        if (call.on_exit) call.on_exit(1, &call);
    } else CHECK(memcmp(&call, &untouched, sizeof call) == 0);
    uint64_t time = now(CLOCK_BOOTTIME);
    callback(GPU_WORK, DISPATCH,
             &(struct Work){GPU_WORK, 0, DISPATCH, 0, time, time + 1, 0, 0, (uint64_t)kernel_name});
    callback(GPU_WORK, COPY,
             &(struct Work){GPU_WORK, HOST_TO_DEVICE, COPY, 0, time, time + 1, 0, 0, 100});
}

static void report(uint32_t kind, clockid_t clock, int node, const char *name) {
    uint64_t time = now(clock);
    slot(GPU_WORK, DISPATCH,
         &(struct Work){GPU_WORK, kind, DISPATCH, 0, time, time + 1, node, 0, (uint64_t)name});
}

long carry_out(const char *order, long number) {
    if (IS("open")) CHECK(open(getenv("RENDER_DEVICE"), O_RDONLY) >= 0);
    if (IS("node")) report(0, CLOCK_BOOTTIME, number, "placed");
    if (IS("unsignalled")) report(0, CLOCK_MONOTONIC, 0, "unsignalled");
    // The name of a graph that has been destroyed is in memory that is gone.
    if (IS("destroyed")) report(TASK, CLOCK_BOOTTIME, 0, (const char *)8);
    if (IS("rival")) slot = rival;
    if (IS("seen")) return seen_by_rival;
    if (IS("hooked")) return slot != NULL;
    for (long i = 0; IS("work") && i < number; i++) hipMock();
    // Each kernel has a name of its own, as long as a template's.
    for (long i = 0; IS("names") && i < number; i++) {
        snprintf(kernel_name, sizeof kernel_name, "kernel_%0200ld_fused", i);
        hipMock();
        if (i % 200 == 0) usleep(1000);
    }
    return now(CLOCK_BOOTTIME);
}
