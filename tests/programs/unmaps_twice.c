// Unmaps a range a second time, as ROCr does a page, after whatever was mapped there meanwhile.
#include <sys/mman.h>

#include "orders.h"

enum { BYTES = 1 << 30 };

static void *range;

static long unmap(const char *order, long number) {
    return munmap(range, BYTES);
}

int main(void) {
    // Its buffers are allocated first, so that nothing of the program's own goes into the range.
    setvbuf(stdin, malloc(4096), _IOLBF, 4096);
    setvbuf(stdout, malloc(4096), _IOLBF, 4096);
    range = mmap(0, BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    CHECK(range != MAP_FAILED && munmap(range, BYTES) == 0);
    obey(unmap);
    say("ok", 0);
}
