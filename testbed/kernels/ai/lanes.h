// What hand-written kernels use beside arithmetic: moves between lanes, and buffers that check their range.
#pragma once

#include "../harness.h"

// The value of the lane that is DISTANCE earlier in its row of 16, or else zero.
template <int DISTANCE>
__device__ uint32_t earlier(uint32_t value) {
    constexpr int ROW_SHR = 0x110;
    return __builtin_amdgcn_update_dpp(0u, value, ROW_SHR + DISTANCE, 0xf, 0xf, false);
}

KERNEL row_prefix_sums(uint32_t* out, uint32_t seed) {
    uint32_t sum = scramble(seed + global_id());
    sum += earlier<1>(sum);
    sum += earlier<2>(sum);
    sum += earlier<4>(sum);
    out[global_id()] = sum + earlier<8>(sum);
}

inline Outcome run_row_prefix_sums() {
    return run_per_item(row_prefix_sums, [](uint32_t item, uint32_t seed) {
        uint32_t sum = 0;
        for (uint32_t other = item & ~15u; other <= item; other++) sum += scramble(seed + other);
        return sum;
    }, 5);
}

__device__ inline __amdgpu_buffer_rsrc_t raw_buffer(uint32_t* words, int count) {
    // The resource's last word has a format of 32 bits, and on RDNA asks for the range to be checked in bytes.
#if __GFX9__
    constexpr int FLAGS = 0x00027000;
#else
    constexpr int FLAGS = 0x31027000;
#endif
    return __builtin_amdgcn_make_buffer_rsrc(words, 0, 4 * count, FLAGS);
}

// There are more work-items than either buffer has words, and none of them tests its index.
KERNEL padded_copy(uint32_t* out, int out_count, uint32_t* in, int in_count) {
    uint32_t word = __builtin_amdgcn_raw_buffer_load_b32(raw_buffer(in, in_count), 4 * global_id(), 0, 0);
    __builtin_amdgcn_raw_buffer_store_b32(word + 1, raw_buffer(out, out_count), 4 * global_id(), 0, 0);
}

inline Outcome run_padded_copy() {
    int items = 256, in_count = 100, out_count = 170;
    auto words = inputs<uint32_t>(items, 10, 1000);
    Buffer<uint32_t> out(items), in(words);
    launch(padded_copy, {2, items / 2}, out, out_count, in, in_count);
    Vector<uint32_t> expected(items);
    for (int i = 0; i < out_count; i++) expected[i] = (i < in_count ? words[i] : 0) + 1;
    return compare(out, expected);
}
