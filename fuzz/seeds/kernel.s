// The source of the seeds in code_object/: a loop with a load, a store and LDS.
.text
.globl step
.p2align 8
.type step,@function
step:
    s_load_dwordx2 s[2:3], s[0:1], 0
    s_getpc_b64 s[4:5]
    s_add_u32 s4, s4, helper@rel32@lo+4
    s_addc_u32 s5, s5, helper@rel32@hi+12
    s_swappc_b64 s[6:7], s[4:5]
    s_movk_i32 s8, 4
.Lloop:
    global_load_dword v1, v0, s[2:3]
    ds_write_b32 v0, v1
    v_add_f32 v1, 0x40490fdb, v1
    s_cbranch_execz .Lnext
    global_store_dword v0, v1, s[2:3]
.Lnext:
    s_sub_u32 s8, s8, 1
    s_cbranch_scc0 .Lloop
    s_endpgm
.size step, .-step
.type helper,@function
helper:
    s_setpc_b64 s[6:7]
.size helper, .-helper

.rodata
.p2align 6
.amdhsa_kernel step
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_next_free_vgpr 4
    .amdhsa_next_free_sgpr 12
    .amdhsa_accum_offset 4
.end_amdhsa_kernel

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {.name: step, .symbol: step.kd, .kernarg_segment_size: 8, .kernarg_segment_align: 8,
     .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .wavefront_size: 64,
     .sgpr_count: 18, .vgpr_count: 4, .max_flat_workgroup_size: 256}
.end_amdgpu_metadata
