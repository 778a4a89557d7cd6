#include <stdio.h>

static double myFunction(const double *values, int count) {
    return values[count + 2];
}

int main(void) {
    double y[20] = {0};
    myFunction(y, 20);
    puts("finished");
}
