// One kernel, for programs that are not compiled as HIP.
#include <hip/hip_runtime.h>

__global__ void generic() {}

extern "C" void launch() { generic<<<1, 1>>>(); }

extern "C" void synchronise() {
    if (hipDeviceSynchronize() != hipSuccess) abort();
}
