// A second translation unit for contained.hip, so that a library has two bundles.
#include <hip/hip_runtime.h>

#include <cstdlib>

extern "C" __global__ void in_second_unit(int *value) { *value = 42; }

extern "C" int second_unit() {
    int value = 0, *device;
    if (hipMalloc(&device, sizeof value) != hipSuccess) abort();
    in_second_unit<<<1, 1>>>(device);
    if (hipMemcpy(&value, device, sizeof value, hipMemcpyDeviceToHost) != hipSuccess) abort();
    return value;
}
