// The least that a tracer of HIP calls can do: two clock reads and a 32-byte store.
#pragma once

#include <cstdint>

extern "C" void hipRegisterTracerCallback(int (*)(uint32_t domain, uint32_t operation, void* data));

namespace bare_tracer {

// hip_api_trace_data_t.
struct Call {
    uint64_t correlation;
    uint64_t phase_and_arguments[189];
    uint64_t begin, unused;
    void (*on_enter)(uint32_t, Call*);
    void (*on_exit)(uint32_t, Call*);
};
static_assert(sizeof(Call) == 1552);

struct Event {
    uint64_t operation, correlation, begin, end;
};

constexpr uint32_t GPU_WORK_DOMAIN = 2, API_DOMAIN = 3, DISPATCH = 0;
// Few enough to stay in the first-level cache.
constexpr uint64_t KEPT_EVENTS = 256;

inline volatile Event events[KEPT_EVENTS];
inline uint64_t calls;

inline void on_exit(uint32_t operation, Call* call) {
    volatile Event& event = events[call->correlation % KEPT_EVENTS];
    event.end = __builtin_ia32_rdtsc();
    event.operation = operation;
    event.correlation = call->correlation;
    event.begin = call->begin;
}

inline int on_event(uint32_t domain, uint32_t operation, void* data) {
    // Saying yes has HIP time its kernels. Their reports are then ignored.
    if (domain != API_DOMAIN) return domain == GPU_WORK_DOMAIN && operation == DISPATCH ? 0 : -1;
    Call* call = static_cast<Call*>(data);
    call->correlation = ++calls;
    call->on_enter = nullptr;
    call->on_exit = on_exit;
    call->begin = __builtin_ia32_rdtsc();
    return 0;
}

inline void install() { hipRegisterTracerCallback(on_event); }

}  // namespace bare_tracer
