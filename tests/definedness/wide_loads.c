/* One unset bit anywhere in a vector's load must arrive in the copy, whatever the other vector registers hold. */
#include <stdio.h>
#include <string.h>
#include <valgrind/memcheck.h>

#define SET(n) "vmovdqu %2, %%ymm" #n "\n"
#define COPY(vector)                                                                                           \
    __asm__ volatile(SET(0) SET(1) SET(2) SET(3) SET(4) SET(5) SET(6) SET(7) SET(8) SET(9) SET(10) SET(11)     \
                     SET(12) SET(13) SET(14) SET(15) "jmp 1f\n1: vmovdqu (%0), %%" vector "\n"                 \
                     "vmovdqu %%" vector ", (%1)\nvzeroall"                                                    \
                     :: "r"(from), "r"(to), "m"(others) : "memory")

int main(void) {
    static unsigned char from[32], to[32], others[32], bits[32], copied[32];
    int lost = 0, tried = 0;
    for (int size = 16; size <= 32; size += 16)
        for (int pattern = 0; pattern <= 0xff; pattern += 0x55)
            for (int bit = 0; bit < 8 * size; bit++, tried++) {
                memset(others, pattern, sizeof others);
                memset(bits, 0, sizeof bits);
                bits[bit / 8] = 1 << bit % 8;
                (void)VALGRIND_SET_VBITS(from, bits, sizeof from);
                if (size == 16) COPY("xmm3"); else COPY("ymm3");
                lost += VALGRIND_GET_VBITS(to, copied, size) != 1 || memcmp(bits, copied, size) != 0;
            }
    printf("%d of %d lost\n", lost, tried);
}
