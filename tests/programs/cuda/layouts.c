// What the agent assumes of CUPTI and NVTX, held against NVIDIA's headers. The command line names this
// release's records as KERNEL, COPY, PEER_COPY, FILL and MEMORY.
#include <cupti.h>
#include <nvtx3/nvToolsExt.h>
#include <stddef.h>

#define AT(record, field, offset, bytes) \
    _Static_assert(offsetof(record, field) == offset && sizeof(((record *)0)->field) == bytes, #field)
#define IS(name, value) _Static_assert(name == value, #name)
#define TRANSFER(record) \
    AT(record, bytes, 8, 8); AT(record, start, 16, 8); AT(record, end, 24, 8); \
    AT(record, deviceId, 32, 4); AT(record, streamId, 40, 4)

AT(CUpti_ActivityAPI, cbid, 4, 4);
AT(CUpti_ActivityAPI, start, 8, 8);
AT(CUpti_ActivityAPI, end, 16, 8);
AT(CUpti_ActivityAPI, threadId, 28, 4);
AT(CUpti_ActivityAPI, correlationId, 32, 4);
AT(KERNEL, registersPerThread, 6, 2);
AT(KERNEL, start, 16, 8);
AT(KERNEL, end, 24, 8);
AT(KERNEL, deviceId, 40, 4);
AT(KERNEL, streamId, 48, 4);
AT(KERNEL, gridX, 52, 4);
AT(KERNEL, blockX, 64, 4);
AT(KERNEL, staticSharedMemory, 76, 4);
AT(KERNEL, dynamicSharedMemory, 80, 4);
AT(KERNEL, localMemoryPerThread, 84, 4);
AT(KERNEL, correlationId, 92, 4);
AT(KERNEL, name, 104, 8);
TRANSFER(COPY);
TRANSFER(PEER_COPY);
TRANSFER(FILL);
AT(COPY, copyKind, 4, 1);
AT(COPY, srcKind, 5, 1);
AT(COPY, dstKind, 6, 1);
AT(COPY, correlationId, 44, 4);
AT(FILL, correlationId, 44, 4);
AT(PEER_COPY, copyKind, 4, 1);
AT(PEER_COPY, correlationId, 60, 4);
AT(MEMORY, memoryOperationType, 4, 4);
AT(MEMORY, memoryKind, 8, 4);
AT(MEMORY, correlationId, 12, 4);
AT(MEMORY, address, 16, 8);
AT(MEMORY, bytes, 24, 8);
AT(MEMORY, timestamp, 32, 8);
AT(MEMORY, deviceId, 52, 4);
AT(CUpti_CallbackData, callbackSite, 0, 4);
AT(CUpti_CallbackData, functionReturnValue, 24, 8);

IS(CUPTI_ACTIVITY_KIND_MEMCPY, 1);
IS(CUPTI_ACTIVITY_KIND_MEMSET, 2);
IS(CUPTI_ACTIVITY_KIND_KERNEL, 3);
IS(CUPTI_ACTIVITY_KIND_DRIVER, 4);
IS(CUPTI_ACTIVITY_KIND_RUNTIME, 5);
IS(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, 10);
IS(CUPTI_ACTIVITY_KIND_MEMCPY2, 22);
IS(CUPTI_ACTIVITY_MEMCPY_KIND_HTOA, 3);
IS(CUPTI_ACTIVITY_MEMCPY_KIND_ATOH, 4);
IS(CUPTI_ACTIVITY_MEMCPY_KIND_ATOA, 5);
IS(CUPTI_ACTIVITY_MEMCPY_KIND_DTOD, 8);
IS(CUPTI_ACTIVITY_MEMCPY_KIND_HTOH, 9);
IS(CUPTI_ACTIVITY_MEMORY_KIND_PAGEABLE, 1);
IS(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED, 1);
IS(CUPTI_ACTIVITY_THREAD_ID_TYPE_SYSTEM, 1);
IS(CUPTI_API_EXIT, 1);
IS(CUPTI_CB_DOMAIN_DRIVER_API, 1);
IS(CUPTI_CB_DOMAIN_RUNTIME_API, 2);
IS(CUPTI_ERROR_NOT_COMPATIBLE, 14);
IS(CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, 39);
_Static_assert(CUPTI_RUNTIME_TRACE_CBID_SIZE <= 1024 && CUPTI_DRIVER_TRACE_CBID_SIZE <= 1024, "calls");
IS(CU_DEVICE_ATTRIBUTE_CLOCK_RATE, 13);
IS(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 33);
IS(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 34);
IS(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 50);

AT(nvtxEventAttributes_t, size, 2, 2);
AT(nvtxEventAttributes_t, messageType, 32, 4);
AT(nvtxEventAttributes_t, message, 40, 8);
AT(nvtxGlobals_t, initState, 0, 4);
AT(nvtxGlobals_t, etblCallbacks, 8, 16);
AT(nvtxGlobals_t, etblVersionInfo, 24, 24);
AT(nvtxGlobals_t, nvtxMarkEx_impl_fnptr, 6 * 8, 8);
AT(nvtxGlobals_t, functionTable_CORE[0], 70 * 8, 8);
AT(nvtxGlobals_t, functionTable_CORE2[0], 121 * 8, 8);
IS(NVTX_INIT_STATE_COMPLETE, 2);
IS(NVTX_VERSION, 3);
