// Has rocRAND draw numbers from two distributions, as many times as its argument says.
#include <stdlib.h>

// Debian's library comes without its headers.
int hipMalloc(void **, size_t), hipDeviceSynchronize(void);
int rocrand_create_generator(void **, int);
int rocrand_generate_uniform(void *, float *, size_t);
int rocrand_generate_normal(void *, float *, size_t, float, float);

enum { PHILOX = 404, NUMBERS = 1 << 20 };

int main(int count, char **arguments) {
    void *generator, *numbers;
    int status = count != 2 || hipMalloc(&numbers, NUMBERS * sizeof(float)) ||
                 rocrand_create_generator(&generator, PHILOX);
    for (int step = 0; !status && step < atoi(arguments[1]); step++) {
        status = rocrand_generate_uniform(generator, numbers, NUMBERS) ||
                 rocrand_generate_normal(generator, numbers, NUMBERS, 0, 1) || hipDeviceSynchronize();
    }
    return status;
}
