// The last character of an empty string is asked for, from the C++ library's own code.
// expect: stack-buffer-overflow
// modes: memcheck compiled
// builds: gcc -O0, clang -O0
// fields: object.index=-1
#include <string>

int main() {
    std::string line;
    return line.back() == '\n'; // BUG
}
