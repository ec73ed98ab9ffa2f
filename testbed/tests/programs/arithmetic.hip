// Applies many operations to awkward operands on the GPU and on the CPU, and compares the bits.
#include <cmath>
#include <cstring>
#include <vector>

#include "check.h"

constexpr int RESULTS = 95;

#define BOTH __host__ __device__

template <class To, class From>
BOTH To as(From from) {
    return __builtin_bit_cast(To, from);
}

template <class T>
BOTH uint64_t bits(T value) {
    if (value != value) return 1;
    uint64_t word = 0;
    __builtin_memcpy(&word, &value, sizeof value);
    return word;
}

template <class F>
BOTH void floats(F a, F b, uint64_t*& out) {
    for (F value : {a / b, a + b, a * b, std::fma(a, b, -a), std::sqrt(a), std::floor(a), std::ceil(a), std::trunc(a),
                    std::rint(a), -std::fabs(a) * b, a < b ? a : b, std::ldexp(a, int(bits(b) % 99) - 50)})
        *out++ = bits(value);
    *out++ = (a <= b) | (a != b) << 1 | !(a > b) << 2 | std::isfinite(a) << 3 | std::isinf(b) << 4;
    *out++ = std::fabs(a) < 2e9 ? int(a) : 0;
    *out++ = std::fabs(a) < 9e18 ? int64_t(a) : 0;
}

using Half = _Float16;
using Halves = Half __attribute__((ext_vector_type(2)));
using Shorts = uint16_t __attribute__((ext_vector_type(2)));

// The CPU has no such instruction, and a double keeps enough digits.
template <class T>
BOTH T half_fma(T a, T b, T c) {
#ifdef __HIP_DEVICE_COMPILE__
    return __builtin_elementwise_fma(a, b, c);
#else
    if constexpr (sizeof(T) == sizeof(Half)) return Half(double(a) * double(b) + double(c));
    else return T{half_fma<Half>(a.x, b.x, c.x), half_fma<Half>(a.y, b.y, c.y)};
#endif
}

BOTH void halves(Halves a, Halves b, float single, uint64_t*& out) {
    Half x = a.y, y = b.y;
    for (Half value : {Half(x + y), Half(x - y), Half(x * y), half_fma<Half>(x, y, -a.x), Half(single), x < y ? x : y,
                       Half(__builtin_elementwise_floor(x)), Half(__builtin_elementwise_roundeven(x)),
                       Half(-__builtin_elementwise_abs(x) * b.x), Half(x * Half(0.5)), Half(as<Shorts>(a).x),
                       Half(int16_t(as<Shorts>(b).y))})
        *out++ = bits(value);
    for (Halves pair : {Halves(a + b.yx), Halves(a * -b), half_fma(a, b.xx, a.yx), Halves(a + Half(2)), Halves(a - b)}) {
        *out++ = bits<Half>(pair.x);
        *out++ = bits<Half>(pair.y);
    }
    Shorts m = as<Shorts>(a), n = as<Shorts>(b);
    for (Shorts pair : {Shorts(m + n.yx), Shorts(m * n + m), Shorts(m >> (n & 15)), Shorts(m - 3), __builtin_elementwise_max(m, n)})
        *out++ = as<uint32_t>(pair);
    *out++ = bits(float(x));
    *out++ = bits(std::fma(float(x), -float(b.x), single));
    *out++ = bits(Half(std::fma(float(x), single, std::fabs(float(y)))));
    *out++ = (x <= y) | (x != y) << 1 | !(x > y) << 2 | __builtin_isfinite(x) << 3 | __builtin_isnormal(y) << 4;
    *out++ = std::fabs(float(x)) < 3e4 ? int16_t(x) : 0;
}

template <class U, class S>
BOTH void integers(U a, U b, uint64_t*& out) {
    U shift = b % (8 * sizeof(U)), divisor = b >> shift | 2;
    for (U value : {U(a * b), U(a - b), U(a / divisor), U(a % divisor), U(S(a) / S(divisor & ~U(1))), U(a << shift),
                    U(S(a) >> shift), U(S(a) < S(b) ? a : b), U(a > b ? a - b : 0), U(__builtin_popcountll(a)),
                    U(a ? __builtin_clzll(a) : 0), U(a ? __builtin_ctzll(a) : 0)})
        *out++ = value;
    *out++ = bits(float(S(a)));
    *out++ = bits(double(a));
}

BOTH void everything(uint64_t a, uint64_t b, uint64_t* out) {
    floats(as<double>(a), as<double>(b), out);
    floats(as<float>(uint32_t(a >> 32)), as<float>(uint32_t(b >> 32)), out);
    halves(as<Halves>(uint32_t(a >> 32)), as<Halves>(uint32_t(b >> 32)), as<float>(uint32_t(a)), out);
    integers<uint64_t, int64_t>(a, b, out);
    integers<uint32_t, int32_t>(a >> 32, b >> 32, out);
    *out++ = __builtin_bswap64(a);
    *out++ = __builtin_bitreverse64(b);
    *out++ = int8_t(a >> 8) * int16_t(b >> 16);
    *out++ = (__uint128_t(a) * b) >> 64;
    *out++ = bits(float(as<double>(a)));
}

// Operands that are the same for a whole wave go to the scalar unit.
template <bool IS_UNIFORM>
__global__ void apply(const uint64_t* __restrict__ operands, uint64_t* __restrict__ results) {
    int pair = IS_UNIFORM ? blockIdx.x : blockIdx.x * blockDim.x + threadIdx.x;
    everything(operands[2 * pair], operands[2 * pair + 1], results + pair * RESULTS);
}

int main() {
    constexpr int PAIRS = 4096, UNIFORM_PAIRS = 512;
    // Zeros, denormals, the largest numbers, infinities and NaNs, in both precisions.
    const uint64_t tops[] = {0, 0x80000000, 1, 0x00100000, 0x00800000, 0x3f800000, 0x3ff00000, 0x41dfffff,
                             0x7f7fffff, 0x7f800000, 0x7fefffff, 0x7ff00000, 0xfff00000, 0xff800000, 0xffffffff, 0x4e000000};
    uint64_t *operands, *results, state = 1;
    HIP(hipHostMalloc(&operands, 2 * PAIRS * 8));
    HIP(hipHostMalloc(&results, PAIRS * RESULTS * 8));
    for (int i = 0; i < 2 * PAIRS; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        operands[i] = i < 512 ? tops[i % 2 ? i / 32 : i / 2 % 16] << 32 : state ^ state >> 29;
    }
    for (int pairs : {PAIRS, UNIFORM_PAIRS}) {
        memset(results, 0, PAIRS * RESULTS * 8);
        if (pairs == PAIRS) apply<false><<<pairs / 64, 64>>>(operands, results);
        else apply<true><<<pairs, 1>>>(operands, results);
        HIP(hipDeviceSynchronize());
        for (int pair = 0; pair < pairs; pair++) {
            uint64_t a = operands[2 * pair], b = operands[2 * pair + 1], expected[RESULTS] = {};
            everything(a, b, expected);
            for (int i = 0; i < RESULTS; i++)
                if (uint64_t got = results[pair * RESULTS + i]; got != expected[i])
                    printf("result %d of %016lx and %016lx is %016lx, not %016lx\n", i, a, b, got, expected[i]);
        }
    }
}
