// The part of Kokkos that calls a tool, linked into the program. No package has it as an archive.
#define NOTHING_TO_TRACE
#include "orders.h"

extern "C" void launch(void);
extern "C" void synchronise(void);

// A `Kokkos_Profiling_EventSet`.
static struct {
    void *before[4];
    void (*begin_parallel_for)(const char *, uint32_t, uint64_t *);
    void (*end_parallel_for)(uint64_t);
    void *after[269];
} current_callbacks;
static bool requires_global_fencing, is_loaded;
static long fences;

namespace Kokkos::Tools {

[[gnu::noipa]] bool profileLibraryLoaded() { return is_loaded; }

[[gnu::noipa]] void endParallelFor(uint64_t id) {
    if (current_callbacks.end_parallel_for) {
        if (requires_global_fencing) synchronise(), fences++;
        current_callbacks.end_parallel_for(id);
    }
}

}  // namespace Kokkos::Tools

static long carry_out(const char *, long launches) {
    for (long i = 0; i < launches; i++) {
        uint64_t id = 0;
        if (Kokkos::Tools::profileLibraryLoaded()) current_callbacks.begin_parallel_for("axpy", 0, &id);
        launch();
        if (Kokkos::Tools::profileLibraryLoaded()) Kokkos::Tools::endParallelFor(id);
    }
    synchronise();
    return fences;
}

int main() {
    // Keeps the compiler from concluding that nobody writes these.
    asm volatile("" : : "r"(&current_callbacks), "r"(&requires_global_fencing), "r"(&is_loaded) : "memory");
    requires_global_fencing = true;
    obey(carry_out);
    puts("ok");
}
