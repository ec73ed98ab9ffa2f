// The suite of AI kernels.
#include "../cases.h"
#include "triton.h"
#ifndef ONLY_TRITON
#include "gemm.h"
#include "lanes.h"
#endif

static const Vector<Case> CASES = {
    CASE(triton_matmul), CASE(triton_attention), CASE(triton_rms_norm),
#ifndef ONLY_TRITON
    CASE(gemm_plain), CASE(gemm_packed), CASE(gemm_dot), CASE(gemm_matrix_f16), CASE(gemm_matrix_bf16),
    CASE(gemm_matrix_i8), CASE(row_prefix_sums), CASE(padded_copy),
#endif
};

int main(int argc, char** argv) { return run_cases(CASES, argc, argv); }
