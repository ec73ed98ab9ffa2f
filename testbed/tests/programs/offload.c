// Runs one OpenMP target region three times, and prints the sum of its results.
#include <omp.h>
#include <stdio.h>

#define COUNT 256

int main(void) {
    int values[COUNT] = {0}, on_host = 1;
    for (int round = 0; round < 3; round++) {
#pragma omp target teams distribute parallel for map(tofrom : values, on_host)
        for (int i = 0; i < COUNT; i++) {
            values[i] += i;
            on_host = omp_is_initial_device();
        }
    }
    int sum = 0;
    for (int i = 0; i < COUNT; i++) sum += values[i];
    printf("%d on the %s\n", sum, on_host ? "host" : "GPU");
}
