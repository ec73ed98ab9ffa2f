// Writes AQL packets by hand, as the scenario that its argument names.
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>

#include <string>

#include "check.h"

#define HSA(call) CHECK((call) == HSA_STATUS_SUCCESS)

static hsa_agent_t cpu, gpu;
static hsa_queue_t* queue;

static hsa_signal_t new_signal() {
    hsa_signal_t signal;
    HSA(hsa_signal_create(1, 0, nullptr, &signal));
    return signal;
}

static void wait_for(hsa_signal_t signal) {
    while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED)) continue;
}

// Publishes a barrier, and leaves the doorbell alone.
static hsa_barrier_and_packet_t* barrier(hsa_signal_t completion, hsa_signal_t dependency = {}) {
    uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
    auto* packet = static_cast<hsa_barrier_and_packet_t*>(queue->base_address) + index % queue->size;
    *packet = {.header = HSA_PACKET_TYPE_INVALID, .dep_signal = {dependency}, .completion_signal = completion};
    __atomic_store_n(&packet->header, HSA_PACKET_TYPE_BARRIER_AND, __ATOMIC_RELEASE);
    return packet;
}

static void ring() { hsa_signal_store_screlease(queue->doorbell_signal, hsa_queue_load_write_index_relaxed(queue) - 1); }

// The runtime's own calls complain of a signal without times, so this reads `amd_signal_t::end_ts`.
static void say_whether_stamped(hsa_signal_t signal) {
    wait_for(signal);
    puts(reinterpret_cast<const uint64_t*>(signal.handle)[5] ? "stamped" : "blank");
}

static void packet_stamps() {
    for (bool is_profiled : {false, true, false}) {
        HSA(hsa_amd_profiling_set_profiler_enabled(queue, is_profiled));
        hsa_signal_t signal = new_signal();
        barrier(signal);
        ring();
        say_whether_stamped(signal);
    }
}

static void copy_stamps() {
    constexpr size_t BYTES = 1 << 20;
    void *host, *device;
    HIP(hipHostMalloc(&host, BYTES));
    HIP(hipMalloc(&device, BYTES));
    for (bool is_profiled : {false, true}) {
        HSA(hsa_amd_profiling_async_copy_enable(is_profiled));
        hsa_signal_t signal = new_signal();
        uint64_t before = now();
        HSA(hsa_amd_memory_async_copy(device, gpu, host, cpu, BYTES, 0, nullptr, signal));
        wait_for(signal);
        hsa_amd_profiling_async_copy_time_t time = {};
        hsa_amd_profiling_get_async_copy_time(signal, &time);
        puts(before <= time.start && time.start < time.end && time.end <= now() ? "stamped" : "blank");
    }
}

// The first packet shows that the doorbell was heard, and the second holds the third back.
static void late_edit() {
    hsa_signal_t heard = new_signal(), gate = new_signal(), done = new_signal();
    barrier(heard);
    barrier({}, gate);
    hsa_barrier_and_packet_t* last = barrier({});
    ring();
    wait_for(heard);
    last->completion_signal = done;
    hsa_signal_store_screlease(gate, 0);
    wait_for(done);
}

// Prints the nanoseconds from a doorbell to its packet's completion.
static void latency() {
    hsa_signal_t signal = new_signal();
    barrier(signal);
    uint64_t before = now();
    ring();
    wait_for(signal);
    printf("%lu\n", now() - before);
}

static void topology() {
    for (int fact : {HSA_AMD_AGENT_INFO_NUM_XCC, HSA_AMD_AGENT_INFO_NUM_SHADER_ENGINES,
                     HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT, HSA_AMD_AGENT_INFO_MAX_CLOCK_FREQUENCY}) {
        uint32_t value;
        HSA(hsa_agent_get_info(gpu, hsa_agent_info_t(fact), &value));
        printf("%u\n", value);
    }
}

static hsa_status_t note_agent(hsa_agent_t agent, void*) {
    hsa_device_type_t type;
    HSA(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    (type == HSA_DEVICE_TYPE_GPU ? gpu : cpu) = agent;
    return HSA_STATUS_SUCCESS;
}

int main(int argc, char** argv) {
    CHECK(argc == 2);
    HSA(hsa_init());
    HSA(hsa_iterate_agents(note_agent, nullptr));
    HSA(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, nullptr, nullptr, 0, 0, &queue));
    const std::string scenario = argv[1];
    if (scenario == "packet-stamps") packet_stamps();
    if (scenario == "copy-stamps") copy_stamps();
    if (scenario == "late-edit") late_edit();
    if (scenario == "latency") latency();
    if (scenario == "topology") topology();
}
