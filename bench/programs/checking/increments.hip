// Has a kernel add one to an array for a few seconds, and checks the array after every launch.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <cstdio>
#include <ctime>

__global__ void increment(int *numbers) { numbers[threadIdx.x] += 1; }

int main() {
    int host[64] = {}, *device;
    if (hipMalloc(&device, sizeof host) || hipMemcpy(device, host, sizeof host, hipMemcpyHostToDevice)) return 1;
    for (long turn = 1, end = time(nullptr) + 3; time(nullptr) < end; turn++) {
        increment<<<1, 64>>>(device);
        if (hipMemcpy(host, device, sizeof host, hipMemcpyDeviceToHost) || host[turn % 64] != turn) return 1;
        usleep(1000);
    }
    puts("ok");
}
