// A loop runs down from one global array into the one before it, whose end has the same address as its start.
// expect: global-buffer-overflow
// modes: memcheck
// builds: gcc -O0, clang -O0
// fields: object.name=scores object.index=-1

int before[8] = {1}, scores[8] = {2}, after[8] = {3};

static int total(const int *values, int last) {
    int sum = 0;
    for (int at = last; at >= -1; at--)
        sum += values[at]; // BUG
    return sum;
}

int main(void) { return total(scores, 7) == 0; }
