// Runs labelled constructs on one of Kokkos's host back ends, and launches a HIP kernel in each.
#include <Kokkos_Core.hpp>

#define NOTHING_TO_TRACE
#include "orders.h"

extern "C" void launch(void);
extern "C" void synchronise(void);

static long fences, tool_calls;

// These hide the library's, which is what it calls around a tool's callbacks.
#if KOKKOS_VERSION >= 30500
void Kokkos::fence(const std::string &) { fences++; }
#else
void Kokkos::fence() { fences++; }
#endif

namespace heart {
struct Beat {
    void operator()(int) const { launch(); }
};
}  // namespace heart

static void solve(long steps) {
    Kokkos::Profiling::pushRegion("solve");
    for (long step = 0; step < steps; step++) {
        int sum;
        Kokkos::parallel_for("axpy", 1, [](int) { launch(), launch(); });
        Kokkos::parallel_reduce("norm", 1, [](int, int &) { launch(), synchronise(); }, sum);
        Kokkos::parallel_scan("prefix", 1, [](int, int &, bool is_final) { is_final ? launch() : void(); });
        Kokkos::parallel_for(1, heart::Beat());
        launch();
    }
    Kokkos::Profiling::popRegion();
    Kokkos::Profiling::markEvent("solved");
    synchronise();
}

// `solve` answers with the fences that it met.
static long carry_out(const char *order, long number) {
    if (IS("solve")) {
        fences = 0;
        solve(number);
        return fences;
    }
    if (IS("add_tool")) {
        Kokkos::Tools::Experimental::set_push_region_callback([](const char *) { tool_calls++; });
        return 0;
    }
    if (IS("tool_calls")) return tool_calls;
    CHECK(IS("has_tool"));
    return Kokkos::Tools::profileLibraryLoaded();
}

int main(int argc, char **argv) {
    Kokkos::ScopeGuard kokkos(argc, argv);
    obey(carry_out);
    puts("ok");
}
