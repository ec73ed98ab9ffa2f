// Stands in for libcuda. CUPTI, if it is attached, hears of each call through `mock_tool`.
#include <cuda.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mock.h"

const struct Tool *_Atomic mock_tool;
static _Atomic int initialised;
static pthread_mutex_t initialising = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

CUresult cuInit(unsigned flags) {
    // Other threads wait meanwhile, and the agent's has time to come by.
    pthread_mutex_lock(&initialising);
    usleep(getenv("MOCK_SLOW_START") ? 300000 : 0);
    const char *injection = getenv("CUDA_INJECTION64_PATH");
    if (injection && !initialised) {
        int (*start)(void) = dlsym(dlopen(injection, RTLD_NOW), "InitializeInjection");
        if (!start || !start()) abort();
    }
    initialised = 1;
    pthread_mutex_unlock(&initialising);
    return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) {
    *version = getenv("MOCK_DRIVER") ? atoi(getenv("MOCK_DRIVER")) : 13000;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int *count) {
    pthread_mutex_lock(&initialising);
    pthread_mutex_unlock(&initialising);
    const struct Tool *tool = mock_tool;
    if (tool) tool->count_devices();
    *count = 2;
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice device) {
    strncpy(name, getenv("MOCK_MIG") ? "Mock MIG 1g.5gb" : device ? "Mock B" : "Mock A", length);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) {
    memset(uuid, atoi(getenv("MOCK_MIG") ?: "1"), sizeof *uuid);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    *value = which == CU_DEVICE_ATTRIBUTE_CLOCK_RATE      ? 1500000
             : which == CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID ? 0xfffe
                                                          : 0;
    return CUDA_SUCCESS;
}
