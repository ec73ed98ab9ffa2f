// Kernels that each waste the GPU in one way, and the same kernels without the waste.
//   wasteful WASTE faulty|fixed
#include <hip/hip_runtime.h>

#include <string>

constexpr int LANES = 64, ITEMS = 1 << 14;

__global__ void gather(const float* in, float* out, int stride) {
    int item = blockIdx.x * LANES + threadIdx.x;
    out[item] = in[item * stride];  // line: uncoalesced
}

__global__ void column(float* out, int pitch) {
    __shared__ float tile[LANES * 33];
    tile[threadIdx.x] = threadIdx.x;
    __syncthreads();
    out[threadIdx.x] = tile[threadIdx.x * pitch];  // line: conflicts
}

__global__ void rare_work(float* out, int period) {
    float sum = threadIdx.x;
    if (threadIdx.x % period == 0) for (int at = 0; at < 99; at++) sum *= out[at];  // line: divergence
    out[ITEMS + threadIdx.x] = sum;
}

__global__ void scale(float* cells) {
    for (int item = blockIdx.x * LANES + threadIdx.x; item < 2 * ITEMS; item += gridDim.x * LANES)
        cells[item] *= 2;
}

int main(int, char** arguments) {
    std::string waste = arguments[1];
    bool is_fixed = arguments[2] == std::string("fixed");
    float* cells;
    if (hipMalloc(&cells, 64 * ITEMS * sizeof(float))) return 1;
    if (waste == "uncoalesced") gather<<<16, LANES>>>(cells + ITEMS, cells, is_fixed ? 1 : 32);
    if (waste == "conflicts") column<<<4, LANES>>>(cells, is_fixed ? 33 : 32);
    if (waste == "divergence") rare_work<<<4, LANES>>>(cells, is_fixed ? 1 : 8);
    if (waste == "grid") scale<<<is_fixed ? 2 * ITEMS / LANES : 1, LANES>>>(cells);
    return hipDeviceSynchronize();
}
