// Compiled twice into one program, it gives two kernels that have the same name and different code.
#include <hip/hip_runtime.h>

static __global__ void kernel(unsigned *out, int trips) {
    unsigned value = threadIdx.x;
#pragma nounroll
    for (int trip = 0; trip < trips; trip++) {
        value = value * value + 1;
#ifdef FIRST
        value ^= value >> 3;
#endif
    }
    out[threadIdx.x] = value;
}

#ifdef FIRST
void launch_first(unsigned *out) { kernel<<<1, 64>>>(out, 200); }
#else
void launch_first(unsigned *out);

int main() {
    unsigned *out;
    if (hipMalloc(&out, 256) != hipSuccess) return 1;
    launch_first(out);
    kernel<<<1, 64>>>(out, 100);
    return hipDeviceSynchronize() != hipSuccess;
}
#endif
