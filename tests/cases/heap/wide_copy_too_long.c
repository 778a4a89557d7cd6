// A wide string is copied into a block sized in bytes.
// expect: heap-buffer-overflow
// modes: memcheck addrcheck sgcheck
// builds: gcc -O0
// fields: object.size=13 access.op=write
#include <stdlib.h>
#include <wchar.h>

int main(void) {
    const wchar_t *volatile text = L"twelve chars";
    wchar_t *copy = malloc(wcslen(text) + 1);
    wcscpy(copy, text); // BUG
    free(copy);
}
