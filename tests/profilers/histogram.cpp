// Writes each byte of a large block once, with one instruction, and then one byte again.
#include <valgrind/valgrind.h>

int main() {
    char *block = new char[2000], *next = block;
    long count = 2000;
    VALGRIND_DO_CLIENT_REQUEST_STMT(VG_USERREQ_TOOL_BASE('D', 'H') + 1, block, 0, 0, 0, 0);
    asm volatile("rep stosb" : "+D"(next), "+c"(count) : "a"(0) : "memory");
    block[1000] = 1;
    delete[] block;
}
