// OpenMP's constructs, used correctly.
#include <stdio.h>

static double grid[2][4000];

static long fibonacci(int n) {
    long a, b;
    if (n < 2) return n;
#pragma omp task shared(a)
    a = fibonacci(n - 1);
#pragma omp task shared(b)
    b = fibonacci(n - 2);
#pragma omp taskwait
    return a + b;
}

int main(void) {
    long sum = 0, visits = 0, counted = 0, number = 0;
    for (int step = 0; step < 6; step++) {
#pragma omp parallel num_threads(3)
        {
#pragma omp for schedule(dynamic, 64)
            for (int at = 1; at < 3999; at++) grid[1][at] = grid[0][at - 1] + grid[0][at + 1] + 1;
#pragma omp for reduction(+ : sum)
            for (int at = 0; at < 4000; at++) sum += grid[0][at] = grid[1][3999 - at];
#pragma omp critical
            visits++;
#pragma omp atomic
            counted++;
#pragma omp single
            number += fibonacci(8);
        }
    }
    printf("%ld %ld %ld %ld\n", sum, visits, counted, number);
}
