// Launches a kernel that needs registers, LDS and scratch: on the default stream, on another, and in a graph.
#include <hip/hip_runtime.h>

#define HIP(call) \
    if ((call) != hipSuccess) return 1

extern "C" __global__ void hungry(int *out, int place) {
    __shared__ int shared[256];
    volatile int own[100];
    own[place] = shared[place + 1] = place;
    __syncthreads();
    asm volatile("" ::: "v70", "s40");
#ifdef __gfx942__
    asm volatile("" ::: "a9");
#endif
    *out = own[place] + shared[threadIdx.x];
}

int main() {
    int *out;
    hipStream_t stream;
    hipGraph_t graph;
    hipGraphExec_t ready;
    HIP(hipMalloc(&out, sizeof *out));
    HIP(hipStreamCreate(&stream));
    hungry<<<dim3(2, 3), 64, 512>>>(out, 1);
    hungry<<<dim3(2, 3), 64, 512, stream>>>(out, 1);
    HIP(hipMemsetAsync(out, 0, sizeof *out, stream));
    HIP(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
    hungry<<<dim3(2, 3), 64, 512, stream>>>(out, 1);
    HIP(hipStreamEndCapture(stream, &graph));
    HIP(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
    HIP(hipGraphLaunch(ready, stream));
    HIP(hipDeviceSynchronize());
}
