// Launches the kernels of triton_kernels.py as Triton would, and computes the same on the CPU.
#pragma once

#include "tensors.h"

struct TritonKernel {
    const char* name;
    unsigned workgroup_size, lds_bytes;
    int tile;
    Vector<uint8_t> code_object;
};

#include "triton_objects.h"

template <class... Arguments>
void launch(const TritonKernel& kernel, dim3 grid, Arguments... arguments) {
    hipModule_t module;
    hipFunction_t function;
    HIP(hipModuleLoadData(&module, kernel.code_object.data()));
    HIP(hipModuleGetFunction(&function, module, kernel.name));
    // Triton adds two pointers to scratch memory, which these kernels do not use.
    void* no_scratch = nullptr;
    void* pointers[] = {&arguments..., &no_scratch, &no_scratch};
    HIP(hipDeviceSynchronize());
    call_hook("suite_before_kernel");
    HIP(hipModuleLaunchKernel(function, grid.x, grid.y, 1, kernel.workgroup_size, 1, 1, kernel.lds_bytes, nullptr,
                              pointers, nullptr));
    HIP(hipDeviceSynchronize());
    call_hook("suite_after_kernel");
}

inline unsigned tiles(const TritonKernel& kernel, int size) { return (size + kernel.tile - 1) / kernel.tile; }

// No size is a multiple of the tile's, so that loads and stores are masked on every side.
inline Outcome run_triton_matmul() {
    int m = 80, n = 112, k = 144;
    auto a = tensor<F16>(m * k, 1, 0.25), b = tensor<F16>(k * n, 2, 0.125);
    Buffer<F16> c(m * n), left(a), right(b);
    launch(triton_matmul, {tiles(triton_matmul, m), tiles(triton_matmul, n)}, c.data, left.data, right.data, m, n, k);
    return compare(c, product<F16>(a, b, m, n, k));
}

inline Outcome run_triton_attention() {
    int heads = 2, tokens = 80, features = 64, count = heads * tokens * features;
    float scale = 0.125;
    auto q = tensor<F16>(count, 3, 0.25), k = tensor<F16>(count, 4, 0.25), v = tensor<F16>(count, 5, 0.125);
    Buffer<F16> out(count), queries(q), keys(k), values(v);
    launch(triton_attention, dim3(tiles(triton_attention, tokens), heads), out.data, queries.data, keys.data,
           values.data, tokens, scale);
    Vector<F16> expected;
    for (int row = 0; row < heads * tokens; row++) {
        Vector<double> total(features);
        double weight = 0;
        for (int other = row - row % tokens; other <= row; other++) {
            double score = 0;
            for (int i = 0; i < features; i++) score += double(q[row * features + i]) * double(k[other * features + i]);
            double share = exp(score * scale);
            weight += share;
            for (int i = 0; i < features; i++) total[i] += share * double(v[other * features + i]);
        }
        for (double sum : total) expected.push_back(sum / weight);
    }
    // The kernel rounds the shares to halves, and both sides round the result, which is at most 1.
    return compare(out, expected, 0x1p-10);
}

inline Outcome run_triton_rms_norm() {
    int rows = 3, width = 1008;
    auto x = tensor<Bf16>(rows * width, 6, 0.375), g = tensor<Bf16>(width, 7, 0.25);
    Buffer<Bf16> out(x.size()), input(x), gains(g);
    launch(triton_rms_norm, rows, out.data, input.data, gains.data, width);
    Vector<Bf16> expected;
    for (int row = 0; row < rows; row++) {
        double squares = 0;
        for (int i = 0; i < width; i++) squares += x[row * width + i] * x[row * width + i];
        for (int i = 0; i < width; i++) expected.push_back(x[row * width + i] * g[i] / sqrt(squares / width));
    }
    // The two may be a last digit apart, since the CPU's is not rounded to the nearest.
    return compare(out, expected, 0x1.01p-7);
}
