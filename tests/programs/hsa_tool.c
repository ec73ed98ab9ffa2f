// A tool that ROCr loads through HSA_TOOLS_LIB. It counts the stores to signals, doorbells among them.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

struct Tables {
    uint32_t version[4];
    char *core;
};

typedef void Store(uint64_t signal, int64_t value);
enum { SIGNAL_STORE_SCRELEASE = 0x160 };

static Store *real_store;
static _Atomic long stores;

static void store(uint64_t signal, int64_t value) {
    stores++;
    real_store(signal, value);
}

bool OnLoad(struct Tables *tables, uint64_t version, uint64_t failures, const char *const *failed) {
#ifdef WAITS
    puts("waiting"), fflush(stdout), getchar();
#endif
    Store **entry = (Store **)(tables->core + SIGNAL_STORE_SCRELEASE);
    real_store = *entry;
    *entry = store;
    return true;
}

__attribute__((destructor)) static void report(void) { printf("stores %ld\n", stores); }
