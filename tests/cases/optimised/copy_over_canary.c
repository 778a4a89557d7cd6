// A copy runs over the stack protector's word. The report is about the copy, not the abort that follows.
// expect: stack-buffer-overflow
// modes: memcheck
// builds: gcc -O2, clang -O2
// flags: -fstack-protector-strong
// also: fatal-signal
#include <stdio.h>
#include <string.h>

const char *volatile given = "a name that is much too long";

__attribute__((noinline)) static void greet(void) {
    char name[16];
    strcpy(name, given); // BUG
    puts(name);
}

int main(void) { greet(); }
