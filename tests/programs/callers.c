// `fetch` runs for 300 ms under `solve`, and under `load` it runs for 100 ms and sleeps for 200 ms.
#include <time.h>
#include <unistd.h>

static volatile int calls;

__attribute__((noinline)) void fetch(int running_ms, int sleeping_ms) {
    for (clock_t end = clock() + running_ms * (CLOCKS_PER_SEC / 1000); clock() < end;)
        for (volatile int turn = 0; turn < 50000; turn++) {}
    usleep(1000 * sleeping_ms);
    calls++;
}

__attribute__((noinline)) void solve(void) {
    fetch(300, 0);
    calls++;
}

__attribute__((noinline)) void load(void) {
    fetch(100, 200);
    calls++;
}

int main(void) {
    solve();
    load();
    return 0;
}
