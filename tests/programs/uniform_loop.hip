// Every lane of every wave goes round the loop equally often, as many times as standard input says.
#include <hip/hip_runtime.h>

#include <cstdio>

extern "C" __global__ void bump(int* values, int count) {
  for (int i = threadIdx.x; i < count; i += blockDim.x) values[i] += 1;
}

int main() {
  int passes, *values;
  if (scanf("%d", &passes) != 1) return 1;
  int count = 128 * passes;
  if (hipMalloc(&values, count * sizeof(int)) != hipSuccess) return 1;
  bump<<<1, 128>>>(values, count);
  return hipDeviceSynchronize() != hipSuccess;
}
