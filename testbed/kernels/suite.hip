// The suite of general kernels.
#include "calls.h"
#include "cases.h"
#include "dense.h"
#include "irregular.h"
#include "limits.h"

Outcome run_far_jumps();
Outcome run_preloaded_gemv();

static const Vector<Case> CASES = {
    CASE(saxpy), CASE(gemm_tiled), CASE(stencil_3d), CASE(convolve), CASE(dot_product), CASE(softmax),
    CASE(transpose_conflicts), CASE(transpose_padded), CASE(n_body), CASE(mandelbrot), CASE(price_options),
    CASE(prefix_sum), CASE(histogram), CASE(spmv), CASE(bitonic_sort), CASE(hash_insert), CASE(binary_search),
    CASE(collatz), CASE(checksums), CASE(median_filter),
    CASE(call_in_loop), CASE(nested_calls), CASE(function_pointer),
    CASE(near_branch_limit), CASE(all_sgprs), CASE(all_vgprs), CASE(loop_to_entry),
    CASE(preloaded_gemv), CASE(far_jumps),
};

int main(int argc, char** argv) { return run_cases(CASES, argc, argv); }
