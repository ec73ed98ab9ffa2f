// One matrix product, with and without matrix instructions. Each kernel does exactly M N K multiplications.
#pragma once

#include "tensors.h"

constexpr int M = 32, N = 48, K = 64;
// A wave with matrix instructions computes a square of this size.
constexpr int TILE = 16;

template <class T, int COUNT>
using Several = T __attribute__((ext_vector_type(COUNT)));

template <class Result, class T, class Parameter>
Outcome run_gemm(void (*kernel)(Result*, const Parameter*, const Parameter*), Shape shape, float step) {
    auto a = tensor<T>(M * K, 8, step), b = tensor<T>(K * N, 9, step);
    Buffer<Result> c(M * N);
    Buffer left(a), right(b);
    launch(kernel, shape, c, reinterpret_cast<Parameter*>(left.data), reinterpret_cast<Parameter*>(right.data));
    return compare(c, product<Result>(a, b, M, N, K));
}

KERNEL gemm_plain(float* c, const F16* a, const F16* b) {
    int row = global_id() / N, column = global_id() % N;
    float sum = 0;
#pragma unroll 4
    for (int i = 0; i < K; i++) sum = __builtin_fmaf(a[row * K + i], b[i * N + column], sum);
    c[global_id()] = sum;
}

inline Outcome run_gemm_plain() { return run_gemm<float, F16>(gemm_plain, {M * N / 128, 128}, 0.25); }

// A work-item has two columns, and adds in half precision.
KERNEL gemm_packed(F16* c, const F16* a, const F16* b) {
    using Pair = Several<F16, 2>;
    int row = global_id() / (N / 2), pair = global_id() % (N / 2);
    Pair sum = 0;
#pragma unroll 4
    for (int i = 0; i < K; i++)
        sum = __builtin_elementwise_fma(Pair(a[row * K + i]), reinterpret_cast<const Pair*>(b)[i * N / 2 + pair], sum);
    reinterpret_cast<Pair*>(c)[global_id()] = sum;
}

inline Outcome run_gemm_packed() { return run_gemm<F16, F16>(gemm_packed, {M * N / 256, 128}, 0.25); }

KERNEL gemm_dot(float* c, const F16* a, const F16* b) {
    int row = global_id() / N, column = global_id() % N;
    float sum = 0;
#pragma unroll 4
    for (int i = 0; i < K; i += 2) {
        Several<F16, 2> left = {a[row * K + i], a[row * K + i + 1]}, right = {b[i * N + column], b[(i + 1) * N + column]};
        sum = __builtin_amdgcn_fdot2(left, right, sum, false);
    }
    c[global_id()] = sum;
}

inline Outcome run_gemm_dot() { return run_gemm<float, F16>(gemm_dot, {M * N / 128, 128}, 0.25); }

#if __GFX9__
constexpr int WAVE_SIZE = 64;
#else
constexpr int WAVE_SIZE = 32;
#endif
constexpr int GROUPS = WAVE_SIZE / TILE, SUMS = TILE / GROUPS;

// `multiply` is a matrix instruction, which takes COUNT elements of a row of A and of a column of B from each lane.
template <int COUNT, class Result, class T, class Multiply>
__device__ void multiply_tile(Result* c, const T* a, const T* b, Multiply multiply) {
    int line = threadIdx.x % TILE, group = threadIdx.x / TILE;
    int first_row = blockIdx.y * TILE, column = blockIdx.x * TILE + line;
#if __GFX11__
    // Both groups of lanes hold the same factors, and their rows of the result alternate.
    int depth = COUNT, own_depth = 0, own_row = group, row_step = GROUPS;
#else
    int depth = COUNT * GROUPS, own_depth = group * COUNT, own_row = group * SUMS, row_step = 1;
#endif
    Several<Result, SUMS> sums = 0;
    for (int first = 0; first < K; first += depth) {
        Several<T, COUNT> left, right;
        for (int i = 0; i < COUNT; i++) {
            left[i] = a[(first_row + line) * K + first + own_depth + i];
            right[i] = b[(first + own_depth + i) * N + column];
        }
        sums = multiply(left, right, sums);
    }
    for (int i = 0; i < SUMS; i++) c[(first_row + own_row + i * row_step) * N + column] = sums[i];
}

#define MULTIPLY(COUNT, ...) multiply_tile<COUNT>(c, a, b, [](auto x, auto y, auto sums) { return __VA_ARGS__; })
#define AS(value, ...) __builtin_bit_cast(__VA_ARGS__, value)

KERNEL gemm_matrix_f16(float* c, const F16* a, const F16* b) {
#if __GFX9__
    MULTIPLY(4, __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, sums, 0, 0, 0));
#elif __GFX11__
    MULTIPLY(16, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(x, y, sums));
#elif __GFX12__
    MULTIPLY(8, __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(x, y, sums));
#endif
}

KERNEL gemm_matrix_bf16(float* c, const short* a, const short* b) {
#if __gfx908__
    MULTIPLY(2, __builtin_amdgcn_mfma_f32_16x16x8bf16(x, y, sums, 0, 0, 0));
#elif __GFX9__
    MULTIPLY(4, __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x, y, sums, 0, 0, 0));
#elif __GFX11__
    MULTIPLY(16, __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(x, y, sums));
#elif __GFX12__
    MULTIPLY(8, __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(x, y, sums));
#endif
}

KERNEL gemm_matrix_i8(int* c, const int8_t* a, const int8_t* b) {
#if __gfx908__ || __gfx90a__
    MULTIPLY(4, __builtin_amdgcn_mfma_i32_16x16x16i8(AS(x, int), AS(y, int), sums, 0, 0, 0));
#elif __GFX9__
    MULTIPLY(8, __builtin_amdgcn_mfma_i32_16x16x32_i8(AS(x, long), AS(y, long), sums, 0, 0, 0));
#elif __GFX11__
    using Words = Several<int, 4>;
    MULTIPLY(16, __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, AS(x, Words), true, AS(y, Words), sums, false));
#elif __GFX12__
    using Words = Several<int, 2>;
    MULTIPLY(8, __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, AS(x, Words), true, AS(y, Words), sums, false));
#endif
}

inline Shape wave_for_each_tile() {
    int lanes;
    HIP(hipDeviceGetAttribute(&lanes, hipDeviceAttributeWarpSize, 0));
    return {{N / TILE, M / TILE}, lanes};
}

inline Outcome run_gemm_matrix_f16() { return run_gemm<float, F16>(gemm_matrix_f16, wave_for_each_tile(), 0.25); }
inline Outcome run_gemm_matrix_bf16() { return run_gemm<float, Bf16>(gemm_matrix_bf16, wave_for_each_tile(), 0.25); }
inline Outcome run_gemm_matrix_i8() { return run_gemm<int, int8_t>(gemm_matrix_i8, wave_for_each_tile(), 15); }
