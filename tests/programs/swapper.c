// Loads two plugins in turns, which land at one address, and calls only the first.
// With a third argument, each is first renamed to that path, as if it had been built anew.
#include <dlfcn.h>

#include "orders.h"

static void *load(const char *path, const char *alias) {
    if (alias) {
        unlink(alias);
        CHECK(link(path, alias) == 0);
    }
    void *library = dlopen(alias ? alias : path, RTLD_NOW);
    CHECK(library);
    return library;
}

int main(int count, char **arguments) {
    for (int round = 0; round < 30; round++) {
        void *library = load(arguments[1], arguments[3]);
        void (*function)(long) = dlsym(library, "does_the_work");
        for (int64_t end = now(CLOCK_MONOTONIC) + 6000000; now(CLOCK_MONOTONIC) < end;)
            function(300000);
        dlclose(library);
        library = load(arguments[2], arguments[3]);
        usleep(30000);
        dlclose(library);
    }
}
