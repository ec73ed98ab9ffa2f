// The computation of AMD's vcopy sample, whose counters on an MI300X are public.
#include <hip/hip_runtime.h>

extern "C" __global__ void vcopy(double* from, double* unused, double* to, int count) {
    int index = blockIdx.x * blockDim.x + threadIdx.x;
    if (index < count) to[index] = from[index];
}
