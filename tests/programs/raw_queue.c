// Usage: raw_queue CODE_OBJECT
// Writes packets into one small HSA queue in each of the ways that programs do, and checks that all
// have run. It gets every function by dlsym, as OpenMP's offload runtime does.
#include <dlfcn.h>
#include <fcntl.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "orders.h"

#define FUNCTION(name) ({ static void *found; (typeof(&name))(found = found ?: dlsym(runtime, #name)); })
#define HSA(name, ...) CHECK(FUNCTION(name)(__VA_ARGS__) == HSA_STATUS_SUCCESS)

enum { KERNELS = 3, SLOTS = 64, BATCH = 5 };
enum Manner { TIMED, UNSIGNALLED, RINGING_LATE };

static void *runtime;
static const char *code_object;
static hsa_agent_t cpu, gpu;
static hsa_amd_memory_pool_t host_pool, gpu_pool;
static hsa_queue_t *queue;
static hsa_executable_t executable;
static uint64_t kernels[KERNELS];
static struct Shared {
    unsigned *counter;
    char hidden_arguments[504];
    unsigned count;
} *shared;
static unsigned launched;

static hsa_status_t note_pool(hsa_amd_memory_pool_t pool, void *found) {
    uint32_t flags = 0;
    FUNCTION(hsa_amd_memory_pool_get_info)(pool, HSA_AMD_MEMORY_POOL_INFO_GLOBAL_FLAGS, &flags);
    uint32_t wanted = found == &gpu_pool ? HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_COARSE_GRAINED
                                         : HSA_AMD_MEMORY_POOL_GLOBAL_FLAG_KERNARG_INIT;
    if (flags & wanted) *(hsa_amd_memory_pool_t *)found = pool;
    return HSA_STATUS_SUCCESS;
}

static hsa_status_t note_agent(hsa_agent_t agent, void *unused) {
    hsa_device_type_t type;
    HSA(hsa_agent_get_info, agent, HSA_AGENT_INFO_DEVICE, &type);
    *(type == HSA_DEVICE_TYPE_GPU ? &gpu : &cpu) = agent;
    HSA(hsa_amd_agent_iterate_memory_pools, agent, note_pool, type == HSA_DEVICE_TYPE_GPU ? &gpu_pool : &host_pool);
    return HSA_STATUS_SUCCESS;
}

static void load(const char *path, const char *const names[KERNELS]) {
    hsa_code_object_reader_t reader;
    int file = open(path, O_RDONLY);
    HSA(hsa_code_object_reader_create_from_file, file, &reader);
    HSA(hsa_executable_create_alt, HSA_PROFILE_FULL, HSA_DEFAULT_FLOAT_ROUNDING_MODE_DEFAULT, NULL, &executable);
    HSA(hsa_executable_load_agent_code_object, executable, gpu, reader, NULL, NULL);
    HSA(hsa_executable_freeze, executable, NULL);
    for (int i = 0; i < KERNELS; i++) {
        hsa_executable_symbol_t symbol;
        HSA(hsa_executable_get_symbol_by_name, executable, names[i], &gpu, &symbol);
        HSA(hsa_executable_symbol_get_info, symbol, HSA_EXECUTABLE_SYMBOL_INFO_KERNEL_OBJECT, &kernels[i]);
    }
    HSA(hsa_code_object_reader_destroy, reader);
    close(file);
}

static void start(void) {
    HSA(hsa_init);
    HSA(hsa_iterate_agents, note_agent, NULL);
    HSA(hsa_queue_create, gpu, SLOTS, HSA_QUEUE_TYPE_MULTI, NULL, NULL, UINT32_MAX, UINT32_MAX, &queue);
    HSA(hsa_amd_memory_pool_allocate, host_pool, sizeof *shared, 0, (void **)&shared);
    HSA(hsa_amd_agents_allow_access, 1, &gpu, NULL, shared);
    *shared = (struct Shared){.counter = &shared->count};
    launched = 0;
    load(code_object, (const char *[]){"first.kd", "second.kd", "third.kd"});
}

static hsa_signal_t new_signal(long value) {
    hsa_signal_t signal;
    HSA(hsa_signal_create, value, 0, NULL, &signal);
    return signal;
}

static void await(hsa_signal_t signal) {
    while (FUNCTION(hsa_signal_wait_scacquire)(signal, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX, HSA_WAIT_STATE_BLOCKED) > 0) {}
}

static hsa_kernel_dispatch_packet_t *empty_slot(uint64_t index) {
    while (index - FUNCTION(hsa_queue_load_read_index_scacquire)(queue) >= SLOTS) sched_yield();
    hsa_kernel_dispatch_packet_t *packet = (hsa_kernel_dispatch_packet_t *)queue->base_address + index % SLOTS;
    memset((char *)packet + 4, 0, sizeof *packet - 4);
    return packet;
}

static void publish(void *packet, uint32_t type_and_setup) {
    __atomic_store_n((uint32_t *)packet, type_and_setup | 1 << HSA_PACKET_HEADER_BARRIER, __ATOMIC_RELEASE);
}

// Kernel number K has K + 1 work-items.
static void write_packet(uint64_t index, int kernel, hsa_signal_t signal) {
    hsa_kernel_dispatch_packet_t *packet = empty_slot(index);
    packet->workgroup_size_x = packet->grid_size_x = kernel + 1;
    packet->workgroup_size_y = packet->workgroup_size_z = packet->grid_size_y = packet->grid_size_z = 1;
    packet->group_segment_size = 256;
    packet->kernel_object = kernels[kernel];
    packet->kernarg_address = shared;
    packet->completion_signal = signal;
    __atomic_add_fetch(&launched, kernel + 1, __ATOMIC_RELAXED);
    publish(packet, HSA_PACKET_TYPE_KERNEL_DISPATCH | 1 << 16);
}

static uint64_t reserve(uint64_t count) { return FUNCTION(hsa_queue_add_write_index_screlease)(queue, count); }
static void ring(uint64_t index) { FUNCTION(hsa_signal_store_screlease)(queue->doorbell_signal, index); }

static void finish(void) {
    uint64_t index = reserve(1);
    hsa_kernel_dispatch_packet_t *packet = empty_slot(index);
    hsa_signal_t signal = packet->completion_signal = new_signal(1);
    publish(packet, HSA_PACKET_TYPE_BARRIER_AND);
    ring(index);
    await(signal);
    HSA(hsa_signal_destroy, signal);
    CHECK(shared->count == launched);
}

static struct Share { int kernel; long count; enum Manner manner; } shares[KERNELS];

static void *launch(void *argument) {
    struct Share *share = argument;
    hsa_signal_t signal = share->manner == TIMED ? new_signal(1) : (hsa_signal_t){0};
    for (long i = 0; i < share->count; i++) {
        uint64_t index = reserve(1);
        write_packet(index, share->kernel, signal);
        // Meanwhile the others ring for this packet, and go round the queue.
        if (share->manner == RINGING_LATE && i % 50 == share->kernel) usleep(3000);
        ring(index);
        if (signal.handle) await(signal), FUNCTION(hsa_signal_store_relaxed)(signal, 1);
    }
    if (signal.handle) HSA(hsa_signal_destroy, signal);
    return NULL;
}

static void launch_from_threads(long count, enum Manner manner) {
    pthread_t threads[KERNELS];
    for (int i = 0; i < KERNELS; i++) {
        shares[i] = (struct Share){i, count, manner};
        CHECK(pthread_create(&threads[i], NULL, launch, &shares[i]) == 0);
    }
    for (int i = 0; i < KERNELS; i++) pthread_join(threads[i], NULL);
}

// One doorbell for each batch. Its packets count down one signal if they `share` it.
static void launch_batches(long count, int share) {
    for (long i = 0; i < count; i++) {
        hsa_signal_t signals[BATCH];
        uint64_t index = FUNCTION(hsa_queue_load_write_index_relaxed)(queue);
        for (int k = 0; k < BATCH; k++) {
            signals[k] = share && k ? signals[0] : new_signal(share ? BATCH : 1);
            write_packet(index + k, 0, signals[k]);
        }
        if (i % 2) FUNCTION(hsa_queue_store_write_index_screlease)(queue, index + BATCH);
        else CHECK(FUNCTION(hsa_queue_cas_write_index_screlease)(queue, index, index + BATCH) == index);
        ring(index + BATCH - 1);
        while (FUNCTION(hsa_signal_load_scacquire)(signals[BATCH - 1]) > 0) sched_yield();
        for (int k = 0; k < (share ? 1 : BATCH); k++) HSA(hsa_signal_destroy, signals[k]);
    }
}

// The only producer of a queue may know its next index, and take no notice of the one that it is given.
static void launch_unheeding(long count) {
    for (uint64_t index = FUNCTION(hsa_queue_load_write_index_relaxed)(queue); count--; index++) {
        reserve(1);
        write_packet(index, 0, (hsa_signal_t){0});
        ring(index);
    }
}

static void *ring_for_another(void *index) { return ring((uint64_t)index), NULL; }

// One thread writes each packet, and another rings for it.
static void hand_over(long count) {
    for (long i = 0; i < count; i++) {
        pthread_t other;
        hsa_signal_t signal = new_signal(1);
        uint64_t index = reserve(1);
        write_packet(index, 0, signal);
        CHECK(pthread_create(&other, NULL, ring_for_another, (void *)index) == 0);
        pthread_join(other, NULL);
        await(signal);
        HSA(hsa_signal_destroy, signal);
    }
}

// To the device and half of it back, naming the GPU as the agent of both sides.
static void copy(long bytes) {
    void *host, *device;
    HSA(hsa_amd_memory_pool_allocate, host_pool, bytes, 0, &host);
    HSA(hsa_amd_agents_allow_access, 1, &gpu, NULL, host);
    HSA(hsa_amd_memory_pool_allocate, gpu_pool, bytes, 0, &device);
    hsa_signal_t signal = new_signal(1);
    HSA(hsa_amd_memory_async_copy, device, gpu, host, gpu, bytes, 0, NULL, signal);
    await(signal);
    FUNCTION(hsa_signal_store_relaxed)(signal, 1);
    HSA(hsa_amd_memory_async_copy, host, cpu, device, gpu, bytes / 2, 0, NULL, signal);
    await(signal);
    HSA(hsa_signal_destroy, signal);
    HSA(hsa_amd_memory_pool_free, host);
    HSA(hsa_amd_memory_pool_free, device);
}

static long carry_out(const char *order, long number) {
    if (IS("timed")) launch_from_threads(number, TIMED);
    else if (IS("unsignalled")) launch_from_threads(number, UNSIGNALLED);
    else if (IS("late")) launch_from_threads(number, RINGING_LATE);
    else if (IS("batches")) launch_batches(number, 0);
    else if (IS("sharing")) launch_batches(number, 1);
    else if (IS("unheeding")) launch_unheeding(number);
    else if (IS("handed_over")) hand_over(number);
    else if (IS("copy")) copy(number);
    else if (IS("die")) launch(&(struct Share){0, number, TIMED}), raise(SIGKILL);
    else if (IS("reload")) {
        // The same code under other names, which may well get the same addresses.
        HSA(hsa_executable_destroy, executable);
        load(getenv("RENAMED"), (const char *[]){"FIRST.kd", "SECOND.kd", "THIRD.kd"});
    } else if (IS("restart")) {
        HSA(hsa_queue_destroy, queue);
        HSA(hsa_shut_down);
        start();
    } else CHECK(!"a known order");
    finish();
    return now(CLOCK_BOOTTIME);
}

int main(int count, char **arguments) {
    CHECK(count == 2 && (runtime = dlopen("libhsa-runtime64.so.1", RTLD_NOW)));
    code_object = arguments[1];
    start();
    obey(carry_out);
    say("ok", 0);
}
