// Graphs whose captured launches lie in known ranges, and copies from each kind of host memory.
#include <hip/hip_runtime.h>

#include <thread>
#include <vector>

#define HIP(call) ((call) == hipSuccess ? void() : abort())

extern "C" __global__ void same() {}
extern "C" __global__ void other() {}

static hipStream_t stream, side;

// A kernel's number of blocks says which launch it is, and the stream's launches are counted from 1.
static void launch(int number) {
    if (number % 3) same<<<number, 1, 0, stream>>>();
    else other<<<number, 1, 0, stream>>>();
}

template <typename Work> static hipGraph_t capture(Work work) {
    hipGraph_t graph;
    HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeRelaxed));
    work();
    HIP(hipStreamEndCapture(stream, &graph));
    return graph;
}

static hipGraphExec_t instantiate(hipGraph_t graph) {
    hipGraphExec_t ready;
    HIP(hipGraphInstantiateWithFlags(&ready, graph, 0));
    HIP(hipGraphDestroy(graph));
    return ready;
}

static void replay(hipGraphExec_t ready) {
    for (int i = 0; i < 3; i++) {
        HIP(hipGraphLaunch(ready, stream));
        HIP(hipStreamSynchronize(stream));
    }
}

static void graphs(void *device) {
    // Launches 1 to 6, with a fill between them, and two of them by another thread.
    hipGraphExec_t first = instantiate(capture([&] {
        launch(1), launch(2);
        HIP(hipMemsetAsync(device, 0, 64, stream));
        std::thread([] { launch(3), launch(4); }).join();
        launch(5), launch(6);
    }));
    hipGraphExec_t second = instantiate(capture([] { launch(7), launch(8); }));
    replay(first), replay(second), replay(first);
    // The next graph has the same kernels, and is likely to get the same handle.
    HIP(hipGraphExecDestroy(second));
    launch(9);
    hipGraphExec_t third = instantiate(capture([] { launch(10), launch(11); }));
    replay(third);

    // From here on nothing is certain: a graph with another's nodes, and one of two streams.
    hipGraphNode_t failed;
    hipGraphExecUpdateResult result;
    HIP(hipGraphExecUpdate(third, capture([] { launch(100), launch(101); }), &failed, &result));
    replay(third);
    hipEvent_t fork, join;
    HIP(hipEventCreate(&fork)), HIP(hipEventCreate(&join));
    replay(instantiate(capture([&] {
        launch(103);
        HIP(hipEventRecord(fork, stream)), HIP(hipStreamWaitEvent(side, fork, 0));
        same<<<104, 1, 0, side>>>();
        launch(106);
        HIP(hipEventRecord(join, side)), HIP(hipStreamWaitEvent(stream, join, 0));
    })));
}

// Each size is a multiple of 4, plus 1 for pageable memory, 2 for pinned and 3 for registered.
static void copies(void *device) {
    constexpr size_t MOST = 8 << 20;
    std::vector<char> pageable(MOST), registered(MOST);
    char *pinned;
    HIP(hipHostMalloc(&pinned, MOST));
    HIP(hipHostRegister(registered.data(), MOST, hipHostRegisterDefault));
    char *hosts[] = {pageable.data(), pinned, registered.data()};
    for (size_t size : {size_t(256), MOST / 2}) {
        for (int kind = 0; kind < 3; kind++) {
            size_t bytes = size + kind + 1;
            HIP(hipMemcpy(device, hosts[kind], bytes, hipMemcpyHostToDevice));
            HIP(hipMemcpy(hosts[kind], device, bytes, hipMemcpyDeviceToHost));
            HIP(hipMemcpyAsync(device, hosts[kind], bytes, hipMemcpyHostToDevice, stream));
            HIP(hipMemcpyAsync(hosts[kind], device, bytes, hipMemcpyDeviceToHost, stream));
            HIP(hipGetLastError());
            HIP(hipMemcpy2D(device, bytes, hosts[kind], bytes, bytes, 1, hipMemcpyHostToDevice));
            HIP(hipStreamSynchronize(stream));
        }
    }
    HIP(hipMemcpy(device, static_cast<char *>(device) + 1024, 256, hipMemcpyDeviceToDevice));
    HIP(hipHostUnregister(registered.data()));
}

int main(int, char **arguments) {
    void *device;
    HIP(hipMalloc(&device, 8 << 20));
    HIP(hipStreamCreate(&stream)), HIP(hipStreamCreate(&side));
    arguments[1][0] == 'g' ? graphs(device) : copies(device);
    HIP(hipDeviceSynchronize());
}
