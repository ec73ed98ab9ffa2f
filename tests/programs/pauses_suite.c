// Preloaded into the kernel suite, it waits for a line of input after the first kernel.
#include <stdio.h>

void suite_after_kernel(const char *name) {
    static int has_paused;
    if (has_paused++) return;
    printf("ready after %s\n", name);
    fflush(stdout);
    getchar();
}
