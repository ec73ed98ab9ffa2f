// The part of the mock driver that runs work, with NVIDIA's own declarations. A kernel is looked up
// in the module's PTX, but what it computes is written here: `selftest`'s sums.
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

#include "mock.h"

static struct Launch {
    const char *name;
    unsigned blocks, threads, *sums;
} captured[8];
static int captures, is_capturing;

static void run(struct Launch launch, int node) {
    for (unsigned id = 0; id < launch.threads; id++)
        launch.sums[64 * id] += launch.blocks * (5 * id + (id < 16));
    const struct Tool *tool = mock_tool;
    int is_lost = node == 2 && getenv("MOCK_LOSES_NODES");
    if (tool && !is_lost) tool->driver_kernel(launch.name, launch.blocks, launch.threads, node);
}

static CUresult copy(void *to, const void *from, size_t bytes, int is_to_host) {
    memcpy(to, from, bytes);
    const struct Tool *tool = mock_tool;
    if (tool) tool->driver_copy(is_to_host, bytes);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) { return *device = ordinal, CUDA_SUCCESS; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) { return CUDA_SUCCESS; }
CUresult cuCtxSetCurrent(CUcontext context) { return CUDA_SUCCESS; }
CUresult cuStreamCreate(CUstream *stream, unsigned flags) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream stream) { return CUDA_SUCCESS; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return *module = (CUmodule)strdup(image), CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
    *function = (CUfunction)strdup(name);
    return strstr((char *)module, name) ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuMemAlloc(CUdeviceptr *pointer, size_t bytes) {
    return *pointer = (CUdeviceptr)malloc(bytes), CUDA_SUCCESS;
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t bytes) {
    return copy((void *)to, from, bytes, 0);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t bytes) {
    return copy(to, (void *)from, bytes, 1);
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared,
                        CUstream stream, void **arguments, void **extra) {
    if (grid_y * grid_z * block_y * block_z != 1 || shared || extra) return CUDA_ERROR_INVALID_VALUE;
    struct Launch launch = {(char *)function, grid_x, block_x, *(unsigned **)arguments[0]};
    if (is_capturing) captured[captures++] = launch;
    else run(launch, 0);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    return is_capturing = 1, CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) { return is_capturing = 0, CUDA_SUCCESS; }

CUresult cuGraphInstantiateWithFlags(CUgraphExec *executable, CUgraph graph, unsigned long long flags) {
    return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
    for (int node = 0; node < captures; node++) run(captured[node], node + 1);
    return CUDA_SUCCESS;
}
