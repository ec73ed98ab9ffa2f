// The numbers that AI kernels take, and the matrix product on the CPU.
#pragma once

#include "../harness.h"

using F16 = _Float16;

// The top half of a float. Making one drops the rest.
struct Bf16 {
    uint16_t bits;

    Bf16(float value = 0) : bits(__builtin_bit_cast(uint32_t, value) >> 16) {}
    operator float() const { return __builtin_bit_cast(float, uint32_t(bits) << 16); }
};

// `step` times whole numbers from -8 to 8. With a power of two as the step, sums of their products
// are exact in any order, so a matrix product has to equal the CPU's to the bit.
template <class T>
Vector<T> tensor(int count, uint32_t seed, float step) {
    Vector<T> values;
    for (int whole : inputs<int>(count, seed, 17)) values.push_back(T((whole - 8) * step));
    return values;
}

// `a` has m rows of k, and `b` has k rows of n.
template <class Result, class T>
Vector<Result> product(const Vector<T>& a, const Vector<T>& b, int m, int n, int k) {
    Vector<Result> c;
    for (int row = 0; row < m; row++)
        for (int column = 0; column < n; column++) {
            double sum = 0;
            for (int i = 0; i < k; i++) sum += double(a[row * k + i]) * double(b[i * n + column]);
            c.push_back(Result(sum));
        }
    return c;
}
