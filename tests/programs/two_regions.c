// Two OpenMP target regions. It prints their sum, and fails unless they ran on the GPU.
#include <omp.h>
#include <stdio.h>

enum { COUNT = 128 };

int main(void) {
    int values[COUNT], on_host = 1, sum = 0;
#pragma omp target teams distribute parallel for map(from : values)
    for (int i = 0; i < COUNT; i++) values[i] = 3 * i;
#pragma omp target teams distribute parallel for map(tofrom : values, on_host)
    for (int i = 0; i < COUNT; i++) {
        values[i] += 1;
        on_host = omp_is_initial_device();
    }
    for (int i = 0; i < COUNT; i++) sum += values[i];
    printf("%d\n", sum);
    return on_host;
}
