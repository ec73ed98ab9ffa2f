// Kernels that use all of the 64 vector registers with which a SIMD of gfx942 holds 8 waves.
#include <hip/hip_runtime.h>

#define USE_ALL_REGISTERS \
    asm volatile(".set r, 4\n.rept 60\nv_mov_b32 v[r], v[r]\n.set r, r + 1\n.endr" ::: "v63"); \
    asm volatile("v_mov_b32 v3, v3")

extern "C" __global__ __launch_bounds__(64) void plain(long *out) {
    USE_ALL_REGISTERS;
    out[threadIdx.x] = 1;
}

// It reads the hidden argument that a barrier of the whole grid is kept in, as grid.sync() does.
extern "C" __global__ __launch_bounds__(64) void cooperative(long *out) {
    USE_ALL_REGISTERS;
    out[threadIdx.x] = ((const long *)__builtin_amdgcn_implicitarg_ptr())[11];
}

int main() {
    long *out;
    if (hipMalloc(&out, 64 * sizeof *out)) return 1;
    plain<<<1, 64>>>(out);
    cooperative<<<1, 64>>>(out);
    return hipDeviceSynchronize();
}
