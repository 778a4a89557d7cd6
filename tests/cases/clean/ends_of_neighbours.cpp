// Addresses that are one array's end and the next one's start, or lie in a neighbour, in the forms that compilers fold.
// expect: clean
// modes: memcheck
// builds: gcc -O0, clang -O0
#include <algorithm>
#include <cstdio>
#include <string>

int first[8] = {1, 2, 3, 4, 5, 6, 7, 8}, second[8] = {9, 10}, third[8] = {11};
char low[16] = "low", high[16] = "high";
int *const end_of_first = first + 8;

static int last(const int *end) { return end[-1]; }

int main(int argc, char **) {
    // With a destructor pending, Clang folds more.
    std::string title = "sum";
    int near[4] = {1, 2, 3, 4}, far[4] = {5, 6, 7, 8}, one = 1, two = 2, sum = 0;
    long pair[2] = {1, 2}, row[4] = {3, 4, 5, 6};
    for (long n = argc; n <= 4; n++) {
        sum += (&first[8])[-n] + end_of_first[-n] + *(&second[8] - n) + (&low[16])[-n] + (&high[16])[-n];
        sum += *(near + n - 1) + *(far + n - 1) + (near + 4)[-n] + (far + 4)[-n] + *(&far[4] - n);
        sum += *(row + (n + 1) - 2) + pair[n % 2] + *(third + n - 1) + *(second + (n + 2) - 3);
    }
    std::reverse(near, near + 4), std::reverse(far, far + 4), std::reverse(first, first + 8);
    sum += last(near + 4) + last(far + 4) + last(&one + 1) + last(&two + 1) + last(second + 8) + last(third + 8);
    std::printf("%s %d %c\n", title.c_str(), sum, *std::reverse_iterator<const char *>(&"vakt"[5]) + 'a');
}
