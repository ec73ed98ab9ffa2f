// Regions and event sets around kernels whose waves are known: `add` has one for each workgroup.
#include <hip/hip_runtime.h>
#include <papi.h>
#include <sys/wait.h>

#include <thread>
#include <vector>

#include "orders.h"

#define HIP(call) CHECK((call) == hipSuccess)
#define PAPI(call) CHECK((call) == PAPI_OK)

extern "C" __global__ void add(unsigned *sum, int trips) {
#pragma nounroll
    for (int trip = 0; trip < trips; trip++) atomicAdd(sum, threadIdx.x == 0);
}
extern "C" __global__ void await_flag(unsigned *flag) {
    while (!__atomic_load_n(flag, __ATOMIC_RELAXED)) {}
}
extern "C" __global__ void ncclDevKernel_AllReduce() {}

static unsigned *words() {
    static unsigned *all = [] {
        unsigned *made;
        HIP(hipHostMalloc(&made, 64));
        return (unsigned *)memset(made, 0, 64);
    }();
    return all;
}

static void launch(int waves, hipStream_t stream = 0) { add<<<waves, 64, 0, stream>>>(words(), 2); }

template <class Work> static void region(const char *name, Work work) {
    PAPI(PAPI_hl_region_begin(name));
    work();
    PAPI(PAPI_hl_region_end(name));
}

// No launch is waited for, and some are outside all regions.
static void nest(long passes) {
    for (long pass = 0; pass < passes; pass++) {
        region("outer", [] {
            launch(1);
            region("inner", [] { launch(2), launch(4); });
            HIP(hipMemsetAsync(words() + 8, 0, 4));
            region("empty", [] {});
        });
        launch(8);
    }
}

static void in_threads(long passes) {
    std::vector<std::thread> threads;
    for (int waves : {3, 5})
        threads.emplace_back([=] {
            hipStream_t stream;
            HIP(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
            for (long pass = 0; pass < passes; pass++) {
                region(waves == 3 ? "three" : "five", [=] { launch(waves, stream); });
                launch(20, stream);
            }
        });
    for (auto &thread : threads) thread.join();
}

static void replay(long count) {
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t ready;
    HIP(hipStreamCreate(&stream));
    words();
    HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    for (int waves : {1, 2, 4}) launch(waves, stream);
    HIP(hipStreamEndCapture(stream, &graph));
    HIP(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    region("graph", [=] { for (long i = 0; i < count; i++) HIP(hipGraphLaunch(ready, stream)); });
}

static int set_of(std::vector<const char *> names) {
    int set = PAPI_NULL;
    CHECK(PAPI_library_init(PAPI_VER_CURRENT) == PAPI_VER_CURRENT);
    PAPI(PAPI_create_eventset(&set));
    for (auto name : names) PAPI(PAPI_add_named_event(set, name));
    return set;
}

static void use_sets() {
    long long values[4];
    int set = set_of({"rocm:::SQ_WAVES:device=0:instance=0", "rocm:::Wavefronts", "rocm:::sq_waves_sum:device=1"});
    int other = set_of({"rocp_sdk:::SQ_INSTS_FLAT", "rocp_sdk:::VALUUtilization"});
    PAPI(PAPI_start(set));
    launch(3);
    HIP(hipSetDevice(1));
    launch(10);
    HIP(hipSetDevice(0));
    PAPI(PAPI_read(set, values));
    CHECK(values[0] == 3 && values[1] == 13 && values[2] == 10);
    PAPI(PAPI_reset(set));
    PAPI(PAPI_start(other));
    launch(5);
    PAPI(PAPI_stop(other, values));
    CHECK(values[0] == 10);
    launch(1);
    PAPI(PAPI_stop(set, values));
    CHECK(values[0] == 6 && values[1] == 6 && values[2] == 0);

    // GRBM has two registers.
    int full = set_of({"rocm:::GRBM_COUNT", "rocm:::GRBM_GUI_ACTIVE"}), third = set_of({"rocp_sdk:::GRBM_SPI_BUSY"});
    CHECK(PAPI_add_named_event(full, "rocm:::GRBM_SPI_BUSY") == PAPI_ECNFLCT);
    CHECK(PAPI_add_named_event(full, "rocm:::GRBM_COUNT:device=2") == PAPI_ENOEVNT);
    PAPI(PAPI_start(full));
    CHECK(PAPI_start(third) == PAPI_ECNFLCT);
    PAPI(PAPI_stop(full, values));

    PAPI(PAPI_start(set));
    ncclDevKernel_AllReduce<<<1, 1>>>();
    CHECK(PAPI_stop(set, values) == PAPI_ECLOST);
    CHECK(PAPI_read(set, values) == PAPI_ECLOST);
}

// As papi_command_line would, it counts one event after another, beside the waves.
static void sweep(long count) {
    int code = PAPI_NATIVE_MASK, component = (set_of({}), PAPI_get_component_index("rocp_sdk"));
    PAPI(PAPI_enum_cmp_event(&code, PAPI_ENUM_FIRST, component));
    for (long i = 0; i < count; i++) {
        PAPI(PAPI_enum_cmp_event(&code, PAPI_ENUM_EVENTS, component));
        long long values[2];
        int set = set_of({"rocp_sdk:::SQ_WAVES"});
        PAPI(PAPI_add_event(set, code));
        PAPI(PAPI_start(set));
        launch(i + 1);
        PAPI(PAPI_stop(set, values));
        CHECK(values[0] == i + 1);
    }
}

static long carry_out(const char *order, long number) {
    if (IS("nest")) nest(number);
    else if (IS("unmarked")) launch(9);
    else if (IS("threads")) in_threads(number);
    else if (IS("worker")) region("worker", [] { std::thread([] { launch(7); }).join(); });
    else if (IS("deep")) region("deep", [=] { for (long i = 0; i < number; i++) launch(1); });
    else if (IS("graph")) replay(number);
    else if (IS("communicate"))
        region("around", [] {
            region("before", [] { launch(2); });
            region("reduce", [] { ncclDevKernel_AllReduce<<<1, 1>>>(); });
            region("after", [] { launch(3); });
        });
    else if (IS("begin")) PAPI(PAPI_hl_region_begin("open"));
    else if (IS("end")) PAPI(PAPI_hl_region_end("open"));
    else if (IS("await")) {
        region("await", [] { await_flag<<<1, 1>>>(words() + 1); });
        __atomic_store_n(words() + 1, 1, __ATOMIC_RELAXED);
    } else if (IS("sets")) use_sets();
    else if (IS("sweep")) sweep(number);
    else if (IS("fork")) {
        region("parent", [] {});
        if (fork() == 0) nest(number), exit(0);
        int status;
        CHECK(wait(&status) > 0 && status == 0);
        return 0;
    } else CHECK(!"a known order");
    if (!IS("begin")) HIP(hipDeviceSynchronize());
    return 0;
}

int main() {
    obey(carry_out);
    say("ok", 0);
}
