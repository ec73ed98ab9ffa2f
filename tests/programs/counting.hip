// Kernels for programs that load them through HSA. Each adds to the counter that it is given.
#include <hip/hip_runtime.h>

extern "C" __global__ void first(unsigned *counter) { atomicAdd(counter, 1); }
extern "C" __global__ void second(unsigned *counter) { atomicAdd(counter, 1); }
extern "C" __global__ void third(unsigned *counter) { atomicAdd(counter, 1); }
