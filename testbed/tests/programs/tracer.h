// Prints each record of GPU work that HIP's tracer callback delivers, as a line of JSON.
#pragma once

#include <atomic>
#include <cinttypes>

#include "check.h"

extern "C" void hipRegisterTracerCallback(int (*)(uint32_t domain, uint32_t operation, void* data));
extern "C" const char* hipGetCmdName(uint32_t kind);

namespace tracer {

struct Record {
    uint32_t domain, kind, operation;
    uint64_t correlation, begin, end;
    int device;
    uint64_t queue;
    union {
        uint64_t bytes;
        const char* kernel;
    };
};

constexpr uint32_t GPU_WORK = 2, DISPATCH = 0, BARRIER = 2;

// The kernels and copies that were announced and have not been delivered.
inline std::atomic<long> pending;

inline int callback(uint32_t domain, uint32_t operation, void* data) {
    if (domain != GPU_WORK) return 1;
    // Null asks whether records are wanted. HIP 7 announces each with the address 1.
    if (uintptr_t address = reinterpret_cast<uintptr_t>(data); address <= 1) {
        if (operation != BARRIER) pending += address;
        return 0;
    }
    const Record& record = *static_cast<Record*>(data);
    printf("{\"kind\": \"%s\", \"kernel\": \"%s\", \"bytes\": %" PRIu64 ", \"device\": %d, \"queue\": %" PRIu64
           ", \"begin\": %" PRIu64 ", \"end\": %" PRIu64 "}\n",
           hipGetCmdName(record.kind), operation == DISPATCH && record.kernel ? record.kernel : "",
           operation == DISPATCH ? 0 : record.bytes, record.device, record.queue, record.begin, record.end);
    if (operation != BARRIER) pending--;
    return 0;
}

inline void start() { hipRegisterTracerCallback(callback); }

// HIP 7 may deliver records after the GPU is idle, and crashes if the program has ended by then.
inline void finish() {
    for (int waits = 0; pending > 0 && waits < 5000; waits++) usleep(1000);
}

}  // namespace tracer
