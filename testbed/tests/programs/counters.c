// Usage: counters CODE_OBJECT|- SCENARIO BLOCK:EVENT[:level]...
// Counts events with aqlprofile around a launch of vcopy, and prints a line of values for each.
#include <stdbool.h>

#include <aqlprofile-sdk/aql_profile_v2.h>
#include <fcntl.h>
#include <hsa/hsa_ext_amd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define HSA(call) ((call) == HSA_STATUS_SUCCESS ? 0 : (fprintf(stderr, "failed: %s\n", #call), exit(1), 0))

enum { ITEMS = 4096, WORKGROUP = 256, MAX_EVENTS = 1024 };

static hsa_agent_t gpu;
static hsa_kernel_dispatch_packet_t kernel = {
    .setup = 1, .workgroup_size_x = WORKGROUP, .workgroup_size_y = 1, .workgroup_size_z = 1,
    .grid_size_x = ITEMS, .grid_size_y = 1, .grid_size_z = 1,
};

static hsa_status_t find_gpu(hsa_agent_t agent, void* unused) {
    hsa_device_type_t type;
    HSA(hsa_agent_get_info(agent, HSA_AGENT_INFO_DEVICE, &type));
    if (type == HSA_DEVICE_TYPE_GPU) gpu = agent;
    return HSA_STATUS_SUCCESS;
}

static uint32_t gpu_info(int attribute) {
    uint32_t value;
    HSA(hsa_agent_get_info(gpu, attribute, &value));
    return value;
}

static void load_kernel(const char* path) {
    static double from[ITEMS], to[ITEMS];
    // After the kernel's own arguments come the hidden ones: the workgroups' number and size.
    static struct {
        double *from, *unused, *to;
        int count, padding, workgroups[3];
        uint16_t size[3];
        char rest[256];
    } arguments = {from, NULL, to, ITEMS, 0, {ITEMS / WORKGROUP, 1, 1}, {WORKGROUP, 1, 1}};
    hsa_code_object_reader_t reader;
    hsa_executable_t executable;
    hsa_executable_symbol_t symbol;
    HSA(hsa_code_object_reader_create_from_file(open(path, O_RDONLY), &reader));
    HSA(hsa_executable_create_alt(HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable));
    HSA(hsa_executable_load_agent_code_object(executable, gpu, reader, NULL, NULL));
    HSA(hsa_executable_freeze(executable, NULL));
    HSA(hsa_executable_get_symbol_by_name(executable, "vcopy.kd", &gpu, &symbol));
    HSA(hsa_executable_symbol_get_info(symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernel.kernel_object));
    kernel.kernarg_address = &arguments;
}

static hsa_queue_t* new_queue(void) {
    hsa_queue_t* queue;
    HSA(hsa_queue_create(gpu, 64, HSA_QUEUE_TYPE_MULTI, NULL, NULL, 0, 0, &queue));
    HSA(hsa_amd_profiling_set_profiler_enabled(queue, true));
    return queue;
}

static hsa_signal_t submit(hsa_queue_t* queue, const void* packet, uint16_t type) {
    hsa_signal_t signal;
    HSA(hsa_signal_create(1, 0, NULL, &signal));
    uint64_t index = hsa_queue_add_write_index_relaxed(queue, 1);
    hsa_barrier_and_packet_t* slot = (hsa_barrier_and_packet_t*)queue->base_address + index % queue->size;
    memcpy((char*)slot + 2, (const char*)packet + 2, 62);
    slot->completion_signal = signal;
    __atomic_store_n(&slot->header, type | 1 << HSA_PACKET_HEADER_BARRIER, __ATOMIC_RELEASE);
    hsa_signal_store_screlease(queue->doorbell_signal, index);
    return signal;
}

// Runs a packet to its end, which has to leave its times in its signal.
static void run(hsa_queue_t* queue, const void* packet, uint16_t type) {
    hsa_signal_t signal = submit(queue, packet, type);
    while (hsa_signal_wait_scacquire(signal, HSA_SIGNAL_CONDITION_EQ, 0, UINT64_MAX, HSA_WAIT_STATE_BLOCKED)) continue;
    hsa_amd_profiling_dispatch_time_t time;
    HSA(hsa_amd_profiling_get_dispatch_time(gpu, signal, &time));
    HSA(time.start > 0 && time.end >= time.start ? HSA_STATUS_SUCCESS : HSA_STATUS_ERROR);
    HSA(hsa_signal_destroy(signal));
}

static void launch(hsa_queue_t* queue) { run(queue, &kernel, HSA_PACKET_TYPE_KERNEL_DISPATCH); }

static void command(hsa_queue_t* queue, const void* packet) { run(queue, packet, HSA_PACKET_TYPE_VENDOR_SPECIFIC); }

static hsa_status_t allocate(void** place, uint64_t bytes, aqlprofile_buffer_desc_flags_t flags, void* unused) {
    *place = calloc(bytes, 1);
    return HSA_STATUS_SUCCESS;
}

static void release(void* place, void* unused) { free(place); }

static hsa_status_t copy(void* to, const void* from, size_t bytes, void* unused) {
    memcpy(to, from, bytes);
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t print(aqlprofile_pmc_event_t event, uint64_t sample, uint64_t value, void* wanted) {
    const aqlprofile_pmc_event_t* first = wanted;
    if (event.block_name == first->block_name && event.event_id == first->event_id && event.flags.raw == first->flags.raw)
        printf("%lu ", value);
    return HSA_STATUS_SUCCESS;
}

int main(int count, char** arguments) {
    HSA(hsa_init());
    HSA(hsa_iterate_agents(find_gpu, NULL));
    if (strcmp(arguments[1], "-")) load_kernel(arguments[1]);
    const char* scenario = arguments[2];

    char name[64];
    HSA(hsa_agent_get_info(gpu, HSA_AGENT_INFO_NAME, name));
    aqlprofile_agent_info_t info = {
        name, gpu_info(HSA_AMD_AGENT_INFO_NUM_XCC), gpu_info(HSA_AMD_AGENT_INFO_NUM_SHADER_ENGINES),
        gpu_info(HSA_AMD_AGENT_INFO_COMPUTE_UNIT_COUNT), gpu_info(HSA_AMD_AGENT_INFO_NUM_SHADER_ARRAYS_PER_SE),
    };
    static aqlprofile_pmc_event_t events[MAX_EVENTS];
    aqlprofile_pmc_profile_t profile = {.events = events};
    HSA(aqlprofile_register_agent(&profile.agent, &info));
    for (int index = 3; index < count; index++) {
        hsa_ven_amd_aqlprofile_id_query_t block = {strtok(arguments[index], ":")};
        uint32_t event = atoi(strtok(NULL, ":"));
        aqlprofile_pmc_event_flags_t flags = {strtok(NULL, ":") ? AQLPROFILE_ACCUMULATION_HI_RES : 0};
        HSA(aqlprofile_get_pmc_info(&profile, AQLPROFILE_INFO_BLOCK_ID, &block));
        for (uint32_t instance = 0; instance < block.instance_count; instance++)
            events[profile.event_count++] = (aqlprofile_pmc_event_t){instance, event, flags, block.id};
    }
    aqlprofile_handle_t handle;
    aqlprofile_pmc_aql_packets_t packets;
    HSA(aqlprofile_pmc_create_packets(&handle, &packets, profile, allocate, release, copy, NULL));

    hsa_queue_t *queue = new_queue(), *other = new_queue();
    if (!strcmp(scenario, "unknown-command")) {
        uint32_t* commands;
        memcpy(&commands, (char*)&packets.start_packet + 8, sizeof commands);
        commands[0] = commands[0] & ~0xff00 | 0x15 << 8;
    }
    if (!strcmp(scenario, "enabled-neighbour")) {
        command(other, &packets.start_packet);
        command(other, &packets.stop_packet);
    }
    launch(queue);
    command(queue, &packets.start_packet);
    launch(queue);
    if (strstr(scenario, "neighbour")) launch(other);
    command(queue, &packets.read_packet);
    command(queue, &packets.stop_packet);
    launch(queue);

    for (uint32_t index = 0; index < profile.event_count; index++) {
        if (events[index].block_index != 0) continue;
        HSA(aqlprofile_pmc_iterate_data(handle, print, &events[index]));
        puts("");
    }
}
