// Stands in for libcupti, with NVIDIA's own declarations and the rules that its headers state.
// The command line names this release's records as KERNEL, COPY, PEER_COPY, FILL and MEMORY.
#include <cupti.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "mock.h"

#define RUNTIME CUPTI_CB_DOMAIN_RUNTIME_API
#define CALL(name) CUPTI_RUNTIME_TRACE_CBID_##name
#define LOCKED \
    __attribute__((cleanup(unlock))) int held = pthread_mutex_lock(&mutex); \
    (void)held

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void unlock(int *held) { pthread_mutex_unlock(&mutex); }

static struct {
    CUpti_CallbackFunc subscriber;
    char wanted[CUPTI_RUNTIME_TRACE_CBID_SIZE];
    CUpti_BuffersCallbackRequestFunc request;
    CUpti_BuffersCallbackCompleteFunc complete;
    CUpti_TimestampCallbackFunc clock;
    CUpti_ActivityThreadIdType thread_ids;
    char enabled[CUPTI_ACTIVITY_KIND_COUNT];
    uint8_t *buffer;
    size_t size, filled, dropped;
    int is_incomplete;
} now;
static uint32_t calls;
static int is_kernel_waiting;
static __thread int is_at_exit_of_call;
static const struct Tool tool;

static uint64_t timestamp(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return now.clock ? now.clock() : time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void deliver(void) {
    if (now.buffer) now.complete(NULL, 0, now.buffer, now.size, now.filled);
    now.buffer = NULL, now.filled = now.is_incomplete = 0;
}

// Each record follows its length, which a client has no business reading.
static void emit(const void *record, size_t length) {
    size_t limit;
    if (!now.enabled[((CUpti_Activity *)record)->kind]) return;
    if (now.filled + 8 + length > now.size) deliver();
    if (!now.buffer) now.request(&now.buffer, &now.size, &limit);
    memcpy(now.buffer + now.filled, &length, 8);
    memcpy(now.buffer + now.filled + 8, record, length);
    now.filled += 8 + length;
}

static void emit_call(CUpti_ActivityKind kind, CUpti_CallbackId id, uint64_t start) {
    uint32_t thread = now.thread_ids ? (uint32_t)gettid() : (uint32_t)pthread_self();
    CUpti_ActivityAPI call = {kind, id, start, timestamp(), getpid(), thread, calls};
    emit(&call, sizeof call);
}

static void emit_kernel(const char *name, uint64_t start, uint64_t end, uint64_t node) {
    KERNEL kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = name,
        .start = start, .end = end, .deviceId = 1, .contextId = 9, .streamId = 7,
        .gridX = 2, .gridY = 3, .gridZ = 4, .blockX = 32, .blockY = 5, .blockZ = 6,
        .registersPerThread = 40, .staticSharedMemory = 256, .dynamicSharedMemory = 1024,
        .localMemoryPerThread = 16, .correlationId = calls, .graphNodeId = node};
    emit(&kernel, sizeof kernel);
}

// A kernel of 500 ns, a copy each way, one between GPUs and a fill. Work comes before its call.
static void step(void) {
    LOCKED;
    uint64_t start = timestamp();
    calls++;
    emit_kernel("_Z5saxpyifPf", start, start + 500, 0);
    emit_call(CUPTI_ACTIVITY_KIND_RUNTIME, CALL(cudaLaunchKernel_v7000), start);
    for (int kind = CUPTI_ACTIVITY_MEMCPY_KIND_HTOD; kind <= CUPTI_ACTIVITY_MEMCPY_KIND_DTOH; kind++) {
        COPY copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY, .copyKind = kind, .bytes = 100 * kind,
            .start = start, .end = start + 20, .deviceId = 1, .streamId = 7, .correlationId = ++calls};
        // Pageable memory goes to the GPU, and comes back into pinned memory.
        int is_upload = kind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
        copy.srcKind = is_upload ? CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE : CUPTI_ACTIVITY_MEMORY_KIND_DEVICE;
        copy.dstKind = is_upload ? CUPTI_ACTIVITY_MEMORY_KIND_DEVICE : CUPTI_ACTIVITY_MEMORY_KIND_PINNED;
        emit(&copy, sizeof copy);
        emit_call(CUPTI_ACTIVITY_KIND_RUNTIME, CALL(cudaMemcpyAsync_v3020), start);
    }
    PEER_COPY peer = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY2, .bytes = 300, .start = start,
        .copyKind = CUPTI_ACTIVITY_MEMCPY_KIND_PTOP, .end = start + 30, .deviceId = 1,
        .streamId = 7, .srcDeviceId = 1, .correlationId = ++calls};
    emit(&peer, sizeof peer);
    emit_call(CUPTI_ACTIVITY_KIND_RUNTIME, CALL(cudaMemcpyAsync_v3020), start);
    FILL fill = {.kind = CUPTI_ACTIVITY_KIND_MEMSET, .value = 1, .bytes = 400, .start = start,
        .end = start + 40, .deviceId = 1, .streamId = 7, .correlationId = ++calls};
    emit(&fill, sizeof fill);
    emit_call(CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_cuMemsetD8_v2, start);
}

static void launch_graph(void) {
    LOCKED;
    uint64_t start = timestamp();
    calls++;
    emit_call(CUPTI_ACTIVITY_KIND_RUNTIME, CALL(cudaGraphLaunch_v10000), start);
    for (int node = 1; node <= 3; node++) emit_kernel("node", start, start + 10, node);
}

static void launch_endless(void) {
    LOCKED;
    calls++;
    emit_kernel("endless", 0, 0, 0);
    now.is_incomplete = now.buffer != NULL;
}

// On a stream of its own, one kernel ends and the next waits for the host, as a collective does.
static void launch_beside(int gpu) {
    LOCKED;
    uint64_t start = timestamp();
    KERNEL kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = "beside", .start = start,
        .end = start + 10, .deviceId = gpu, .streamId = 8, .correlationId = ++calls};
    emit(&kernel, sizeof kernel);
    emit_call(CUPTI_ACTIVITY_KIND_RUNTIME, CALL(cudaLaunchKernel_v7000), start);
    is_kernel_waiting = 1;
}

static void release(void) {
    LOCKED;
    is_kernel_waiting = 0;
}

static void count_devices(void) {
    LOCKED;
    calls++;
    emit_call(CUPTI_ACTIVITY_KIND_DRIVER, CUPTI_DRIVER_TRACE_CBID_cuDeviceGetCount, timestamp());
}

static void synchronize(enum Wait how) {
    CUpti_CallbackId id = how == DEVICE    ? CALL(cudaDeviceSynchronize_v3020)
                          : how == STREAM ? CALL(cudaStreamSynchronize_v3020)
                          : how == EVENT  ? CALL(cudaEventSynchronize_v3020)
                                          : CALL(cudaEventQuery_v3020);
    cudaError_t status = how == QUERY_TOO_EARLY ? cudaErrorNotReady : cudaSuccess;
    pthread_mutex_lock(&mutex);
    calls++;
    emit_call(CUPTI_ACTIVITY_KIND_RUNTIME, id, timestamp());
    CUpti_CallbackFunc subscriber = now.wanted[id] ? now.subscriber : NULL;
    pthread_mutex_unlock(&mutex);
    for (int site = CUPTI_API_ENTER; subscriber && site <= CUPTI_API_EXIT; site++) {
        is_at_exit_of_call = site == CUPTI_API_EXIT;
        subscriber(NULL, RUNTIME, id, &(CUpti_CallbackData){.callbackSite = site, .functionReturnValue = &status});
    }
    is_at_exit_of_call = 0;
}

static void drop(int records) {
    LOCKED;
    now.dropped += records;
}

// Emits what bare_cupti.c saved, as if it had just happened on this thread.
static void replay(const char *path) {
    LOCKED;
    FILE *file = fopen(path, "rb");
    uint64_t shift, lengths[2], record[128];
    if (fread(&shift, 8, 1, file) != 1) abort();
    shift = timestamp() - shift;
    while (fread(lengths, 8, 2, file) == 2) {
        char *name = calloc(1, lengths[1] + 1);
        if (fread(record, 1, lengths[0], file) + fread(name, 1, lengths[1], file) == 0) abort();
        CUpti_ActivityKind kind = ((CUpti_Activity *)record)->kind;
        int is_call = kind == CUPTI_ACTIVITY_KIND_RUNTIME || kind == CUPTI_ACTIVITY_KIND_DRIVER;
        if (kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) ((KERNEL *)record)->name = name;
        if (is_call) ((CUpti_ActivityAPI *)record)->threadId = gettid();
        size_t start = (is_call ? offsetof(CUpti_ActivityAPI, start) : offsetof(COPY, start)) / 8;
        record[start] += shift, record[start + 1] += shift;
        emit(record, lengths[0]);
    }
    fclose(file);
}

static const char *state(void) {
    LOCKED;
    int is_tracing = memchr(now.enabled, 1, sizeof now.enabled) != NULL;
    return is_tracing ? "tracing" : now.subscriber ? "subscribed" : "idle";
}

// On the GPU, 1 MB comes and goes and 2 MB stay. The rest is a module's, or the host's.
static void use_memory(void) {
    LOCKED;
    enum { TAKE = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_ALLOCATION, GIVE = CUPTI_ACTIVITY_MEMORY_OPERATION_TYPE_RELEASE };
    int steps[][3] = {{TAKE, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, 1}, {TAKE, CUPTI_ACTIVITY_MEMORY_KIND_MANAGED, 2},
                      {TAKE, CUPTI_ACTIVITY_MEMORY_KIND_PINNED, 4}, {TAKE, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE_STATIC, 8},
                      {GIVE, CUPTI_ACTIVITY_MEMORY_KIND_DEVICE, 1}};
    for (int i = 0; i < 5; i++) {
        MEMORY memory = {.kind = CUPTI_ACTIVITY_KIND_MEMORY2, .memoryOperationType = steps[i][0],
            .memoryKind = steps[i][1], .correlationId = ++calls, .address = (uint64_t)steps[i][2] << 32,
            .bytes = steps[i][2] << 20, .timestamp = timestamp(), .processId = getpid(), .deviceId = 1};
        emit(&memory, sizeof memory);
    }
}

static void driver_kernel(const char *name, unsigned blocks, unsigned threads, int node) {
    LOCKED;
    uint64_t start = timestamp();
    if (node <= 1) {
        calls++;
        CUpti_CallbackId id = node ? CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch : CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel;
        emit_call(CUPTI_ACTIVITY_KIND_DRIVER, id, start);
    }
    KERNEL kernel = {.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, .name = name, .start = start,
        .end = start + 10, .streamId = 7, .gridX = blocks, .gridY = 1, .gridZ = 1, .blockX = threads,
        .blockY = 1, .blockZ = 1, .correlationId = calls, .graphNodeId = node};
    emit(&kernel, sizeof kernel);
}

static void driver_copy(int is_to_host, unsigned long bytes) {
    LOCKED;
    uint64_t start = timestamp();
    COPY copy = {.kind = CUPTI_ACTIVITY_KIND_MEMCPY, .bytes = bytes, .start = start, .end = start + 20,
        .copyKind = is_to_host ? CUPTI_ACTIVITY_MEMCPY_KIND_DTOH : CUPTI_ACTIVITY_MEMCPY_KIND_HTOD,
        .streamId = 7, .correlationId = ++calls};
    emit(&copy, sizeof copy);
    CUpti_CallbackId id = is_to_host ? CUPTI_DRIVER_TRACE_CBID_cuMemcpyDtoH_v2 : CUPTI_DRIVER_TRACE_CBID_cuMemcpyHtoD_v2;
    emit_call(CUPTI_ACTIVITY_KIND_DRIVER, id, start);
}

static const struct Tool tool = {count_devices, step, launch_graph, launch_endless, launch_beside,
                                 release, synchronize, drop, replay, state, use_memory, driver_kernel, driver_copy};

static CUptiResult attach(void) {
    mock_tool = &tool;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetVersion(uint32_t *version) {
    *version = getenv("MOCK_CUPTI") ? atoi(getenv("MOCK_CUPTI")) : CUPTI_API_VERSION;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t *time) {
    *time = timestamp();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult result, const char **text) {
    *text = "CUPTI_ERROR_MOCK";
    return CUPTI_SUCCESS;
}

// NAMES is a table made from NVIDIA's enumerations.
CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t id, const char **name) {
#include NAMES
    if (id >= (domain == RUNTIME ? sizeof RUNTIME_NAMES : sizeof DRIVER_NAMES) / sizeof *name)
        return CUPTI_ERROR_INVALID_PARAMETER;
    *name = (domain == RUNTIME ? RUNTIME_NAMES : DRIVER_NAMES)[id];
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle *handle, CUpti_CallbackFunc callback, void *data) {
    LOCKED;
    if (now.subscriber) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
    now.subscriber = callback;
    *handle = (void *)callback;
    return attach();
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle handle) {
    LOCKED;
    if ((void *)handle != (void *)now.subscriber) abort();
    now.subscriber = NULL;
    memset(now.wanted, 0, sizeof now.wanted);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t on, CUpti_SubscriberHandle handle,
                                CUpti_CallbackDomain domain, CUpti_CallbackId id) {
    LOCKED;
    if ((void *)handle != (void *)now.subscriber) abort();
    if (domain == RUNTIME) now.wanted[id] = on;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiGetThreadIdType(CUpti_ActivityThreadIdType *type) {
    *type = now.thread_ids;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiSetThreadIdType(CUpti_ActivityThreadIdType type) {
    now.thread_ids = type;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterTimestampCallback(CUpti_TimestampCallbackFunc clock) {
    LOCKED;
    now.clock = clock;
    return attach();
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
    LOCKED;
    now.request = request, now.complete = complete;
    return attach();
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
    LOCKED;
    if (getenv("MOCK_ERROR")) return atoi(getenv("MOCK_ERROR"));
    // This kind makes kernels run one at a time, which hangs a collective.
    if (kind == CUPTI_ACTIVITY_KIND_KERNEL) abort();
    now.enabled[kind] = 1;
    return attach();
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
    LOCKED;
    now.enabled[kind] = 0;
    return CUPTI_SUCCESS;
}

#if CUPTI_API_VERSION >= 130500
CUptiResult cuptiActivityGetEnabledKinds(CUpti_SubscriberHandle handle, CUpti_ActivityKind *kinds,
                                         uint32_t *size, uint32_t *count) {
    LOCKED;
    if (handle || kinds || size) abort();
    *count = 0;
    for (size_t kind = 0; kind < sizeof now.enabled; kind++) *count += now.enabled[kind];
    return CUPTI_SUCCESS;
}
#endif

CUptiResult cuptiActivityFlushAll(uint32_t flags) {
    LOCKED;
    if (!now.complete) return CUPTI_ERROR_INVALID_OPERATION;
    if (getenv("MOCK_FLUSH_US")) usleep(atoi(getenv("MOCK_FLUSH_US")));
    if (!now.is_incomplete || flags & CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) deliver();
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t *buffer, size_t filled, CUpti_Activity **record) {
    uint8_t *next = *record ? (uint8_t *)*record + ((size_t *)*record)[-1] : buffer;
    if (next >= buffer + filled) return CUPTI_ERROR_MAX_LIMIT_REACHED;
    *record = (CUpti_Activity *)(next + 8);
    return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext context, uint32_t stream, size_t *dropped) {
    LOCKED;
    *dropped = now.dropped, now.dropped = 0;
    return CUPTI_SUCCESS;
}

CUptiResult cuptiFinalize(void) {
    LOCKED;
    if (!(is_at_exit_of_call || getenv("MOCK_IDLE")) || now.buffer) abort();
    // It waits for every GPU, so this would be a hang.
    if (is_kernel_waiting) abort();
    memset(&now, 0, sizeof now);
    mock_tool = NULL;
    return CUPTI_SUCCESS;
}
