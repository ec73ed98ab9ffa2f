// Compiles only if AMD's headers have the layouts that crates/agent/src/hip assumes.
#include <hip/hip_runtime_api.h>
#include <hip/amd_detail/hip_prof_str.h>
#include <roctracer/ext/prof_protocol.h>

#include <cstddef>

static_assert(ACTIVITY_DOMAIN_HIP_OPS == 2 && ACTIVITY_DOMAIN_HIP_API == 3);

#define WORK(field, offset) static_assert(offsetof(activity_record_t, field) == offset)
WORK(kind, 4);
WORK(correlation_id, 16);
WORK(begin_ns, 24);
WORK(end_ns, 32);
WORK(device_id, 40);
WORK(queue_id, 48);
WORK(bytes, 56);
WORK(kernel_name, 56);

// The runtime's own record adds two words for the tracer and then the two hooks, at 1536.
static_assert(offsetof(hip_api_data_t, correlation_id) == 0);
static_assert(offsetof(hip_api_data_t, args) == 16);
static_assert(sizeof(hip_api_data_t) + 16 == 1536);
static_assert(HIP_API_ID_LAST < 1024);

#define AT(call, field, offset) static_assert(offsetof(hip_api_data_t, args.call.field) == 16 + offset)
#define LAUNCH(call, grid, block, lds, offset) AT(call, grid, 8); AT(call, block, 20); AT(call, lds, offset)
LAUNCH(hipLaunchKernel, numBlocks, dimBlocks, sharedMemBytes, 48);
LAUNCH(hipExtLaunchKernel, numBlocks, dimBlocks, sharedMemBytes, 48);
LAUNCH(hipLaunchCooperativeKernel, gridDim, blockDimX, sharedMemBytes, 48);
LAUNCH(hipModuleLaunchKernel, gridDimX, blockDimX, sharedMemBytes, 32);
LAUNCH(hipModuleLaunchCooperativeKernel, gridDimX, blockDimX, sharedMemBytes, 32);
LAUNCH(hipExtModuleLaunchKernel, globalWorkSizeX, localWorkSizeX, sharedMemBytes, 32);
LAUNCH(hipHccModuleLaunchKernel, globalWorkSizeX, blockDimX, sharedMemBytes, 32);

AT(hipLaunchKernelExC, config, 0);
static_assert(offsetof(hipLaunchConfig_t, blockDim) == 12);
static_assert(offsetof(hipLaunchConfig_t, dynamicSmemBytes) == 24);
AT(hipDrvLaunchKernelEx, config, 0);
static_assert(offsetof(HIP_LAUNCH_CONFIG, blockDimX) == 12);
static_assert(offsetof(HIP_LAUNCH_CONFIG, sharedMemBytes) == 24);

#define COPY(call) AT(call, sizeBytes, 16); AT(call, kind, 24)
COPY(hipMemcpy);
COPY(hipMemcpyAsync);
COPY(hipMemcpyWithStream);
#define COPY_2D(call) AT(call, width, 32); AT(call, height, 40); AT(call, kind, 48)
COPY_2D(hipMemcpy2D);
COPY_2D(hipMemcpy2DAsync);
#define SIZED(call, offset) AT(call, sizeBytes, offset); AT(call##Async, sizeBytes, offset)
SIZED(hipMemcpyHtoD, 16);
SIZED(hipMemcpyDtoH, 16);
SIZED(hipMemcpyDtoD, 16);
SIZED(hipMemcpyPeer, 32);
SIZED(hipMemset, 16);
static_assert(hipMemcpyHostToHost == 0 && hipMemcpyHostToDevice == 1 && hipMemcpyDeviceToHost == 2);
static_assert(hipMemcpyDeviceToDevice == 3 && hipMemcpyDeviceToDeviceNoCU == 1024);

AT(hipLaunchKernel, stream, 56);
AT(hipExtLaunchKernel, stream, 56);
AT(hipLaunchCooperativeKernel, stream, 56);
AT(hipModuleLaunchKernel, stream, 40);
AT(hipModuleLaunchCooperativeKernel, stream, 40);
AT(hipExtModuleLaunchKernel, hStream, 40);
AT(hipHccModuleLaunchKernel, hStream, 40);
static_assert(offsetof(hipLaunchConfig_t, stream) == 32 && offsetof(HIP_LAUNCH_CONFIG, hStream) == 32);
AT(hipMemcpyAsync, stream, 32);
AT(hipMemcpyWithStream, stream, 32);
AT(hipMemcpyHtoDAsync, stream, 24);
AT(hipMemcpyDtoHAsync, stream, 24);
AT(hipMemcpyDtoDAsync, stream, 24);
AT(hipMemcpy2DAsync, stream, 56);
AT(hipMemsetAsync, stream, 24);
AT(hipGraphLaunch, stream, 8);
AT(hipStreamSynchronize, stream, 0);
AT(hipEventSynchronize, event, 0);
AT(hipEventRecord, event, 0);
AT(hipEventRecord, stream, 8);

AT(hipLaunchKernel, function_address, 0);
AT(hipExtLaunchKernel, function_address, 0);
AT(hipLaunchCooperativeKernel, f, 0);
AT(hipModuleLaunchKernel, f, 0);
AT(hipModuleLaunchCooperativeKernel, f, 0);
AT(hipExtModuleLaunchKernel, f, 0);
AT(hipHccModuleLaunchKernel, f, 0);
AT(hipLaunchKernelExC, fPtr, 64);
AT(hipDrvLaunchKernelEx, f, 64);

AT(hipMemcpy, src, 8);
AT(hipMemcpyHtoD, src, 8);
AT(hipMemcpy2D, src, 16);
static_assert(offsetof(hipPointerAttribute_t, isManaged) == 24 && hipMemoryTypeHost == 1);

AT(hipStreamBeginCapture, stream, 0);
AT(hipStreamEndCapture, pGraph, 8);
AT(hipGraphInstantiate, graph, 16);
AT(hipGraphInstantiateWithFlags, graph, 16);
AT(hipGraphInstantiateWithParams, graph, 16);
AT(hipGraphExecUpdate, hGraphExec, 0);
AT(hipGraphLaunch, graphExec, 0);

#define TAKES(call, result, size) AT(call, result, 0); AT(call, size, 16)
TAKES(hipMalloc, ptr, size);
TAKES(hipExtMallocWithFlags, ptr, sizeBytes);
TAKES(hipMallocManaged, dev_ptr, size);
TAKES(hipMallocAsync, dev_ptr, size);
TAKES(hipMallocFromPoolAsync, dev_ptr, size);
TAKES(hipHostMalloc, ptr, size);
TAKES(hipHostAlloc, ptr, size);
TAKES(hipMallocHost, ptr, size);
TAKES(hipMemAllocHost, ptr, size);
TAKES(hipMemCreate, handle, size);
TAKES(hipMallocPitch, ptr, pitch);
TAKES(hipMemAllocPitch, dptr, pitch);
AT(hipMallocPitch, height, 40);
AT(hipMemAllocPitch, height, 40);
AT(hipMalloc3D, extent.height, 48);
AT(hipMalloc3D, extent.depth, 56);
AT(hipMallocAsync, stream, 24);
AT(hipMallocFromPoolAsync, stream, 32);
AT(hipMemCreate, prop, 24);
AT(hipMemRetainAllocationHandle, handle, 0);
AT(hipMemMap, size, 8);
AT(hipMemMap, handle, 24);
AT(hipMemUnmap, size, 8);
static_assert(offsetof(hipPitchedPtr, pitch) == 8 && offsetof(hipMemAllocationProp, location) == 8);
static_assert(offsetof(hipMemLocation, id) == 4 && hipMemLocationTypeDevice == 1);

int main() {}
