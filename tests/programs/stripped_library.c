// A library whose work is done in functions that it does not export.
static volatile unsigned long sink;

static inline __attribute__((always_inline)) void inlined_mixing(unsigned long n) {
    for (unsigned long i = 0; i < n; i++) sink = sink * FACTOR + i;
}

static __attribute__((noinline)) void private_work(unsigned long n) {
    inlined_mixing(n);
    sink++;
}

void public_entry(void) {
    for (int i = 0; i < 100; i++) private_work(1000000 + sink % 2);
}
