// The energy of particles that all attract each other, on OpenMP's threads.
#include <stdio.h>

enum { PARTICLES = 10000, STEPS = 40 };

static double places[PARTICLES];

// A particle is paired only with those before it, so later ones take longer.
static double energy(void) {
    double sum = 0;
#pragma omp parallel for reduction(+ : sum) schedule(static)
    for (int one = 0; one < PARTICLES; one++)
        for (int other = 0; other < one; other++)
            sum -= 1 / (places[one] - places[other]);
    return sum;
}

int main(void) {
    double sum = 0;
    for (int step = 0; step < STEPS; step++) {
        for (int one = 0; one < PARTICLES; one++) places[one] = one * (1 + 0.01 * step);
        sum += energy();
    }
    printf("mean energy %.0f\n", sum / STEPS);
}
