// Masks, gathers and scatters of AVX-512. The lines marked BUG are reported, and no other.
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline, noclone)) static
#define USE(condition) if (condition) sink++

volatile long sink;
volatile int lanes_in_block = 5;

static int *counting(int room, int filled) {
    int *block = malloc(room * sizeof *block);
    for (int i = 0; i < filled; i++)
        ((volatile int *)block)[i] = i;
    return block;
}

APART void tails(void) {
    for (int count = 1; count <= 16; count++) {
        int *block = counting(count, count);
        __mmask16 live = (1 << count) - 1;
        __m512i values = _mm512_maskz_loadu_epi32(live, block);
        _mm512_mask_storeu_epi32(block, live, _mm512_mask_add_epi32(values, live, values, values));
        printf("%d ", _mm512_reduce_add_epi32(_mm512_maskz_loadu_epi32(live, block)));
        free(block);
    }
    int *block = counting(5, 5);
    __mmask16 one_more = (2 << lanes_in_block) - 1;
    __asm__ volatile("vmovdqu32 (%0), %%zmm20%{%1%}" : : "r"(block), "Yk"(one_more) : "xmm20"); // BUG
    __asm__ volatile("vmovdqu32 %%zmm20, (%0)%{%1%}" : : "r"(block), "Yk"(one_more) : "memory"); // BUG
    free(block);
}

APART void undefined_lanes(void) {
    int *block = counting(16, 5), out[16];
    __m512i values = _mm512_loadu_si512(block), three = _mm512_set1_epi32(3);
    __mmask16 live = (1 << lanes_in_block) - 1;
    USE(_mm512_mask_cmpeq_epi32_mask(live, values, three));
    printf("%d ", __builtin_ctz(_mm512_cmpeq_epi32_mask(values, three)));
    printf("%d ", _mm512_reduce_max_epi32(_mm512_mask_blend_epi32(live, three, values)));
    _mm512_mask_compressstoreu_epi32(out, live & ~1, values);
    USE(out[3] == 4);
    USE(out[4] == 4); // BUG
    USE(_mm512_cmpeq_epi32_mask(values, _mm512_set1_epi32(99))); // BUG
    free(block);
}

APART void gathers(void) {
    int *table = counting(8, 7), *indexes = counting(16, 5), out[16];
    __m512i at = _mm512_loadu_si512(indexes), zero = _mm512_setzero_si512();
    __mmask16 live = (1 << lanes_in_block) - 1;
    printf("%d ", _mm512_reduce_add_epi32(_mm512_mask_i32gather_epi32(zero, live, at, table, 4)));
    _mm512_storeu_si512(out, _mm512_mask_i32gather_epi32(zero, live, at, table + 3, 4));
    USE(out[3] == 6);
    USE(out[4] == 7); // BUG
    _mm512_mask_i32scatter_epi32(table + 3, live, at, zero, 4);
    USE(table[7] == 0);
    _mm512_mask_i32scatter_epi32(table + 4, live, at, zero, 4); // BUG
    _mm512_storeu_si512(out, _mm512_mask_i32gather_epi32(zero, live, at, table - 1, 4)); // BUG
    __asm__ volatile("" : : "r"(out) : "memory");
    at = _mm512_and_si512(at, _mm512_set1_epi32(3));
    _mm512_storeu_si512(out, _mm512_i32gather_epi32(at, table, 4)); // BUG
    __asm__ volatile("" : : "r"(out) : "memory");
    free(table);
    free(indexes);
}

// The upper registers and the masks keep their values and their shadows while the checker's own code runs.
APART void kept_across_calls(void) {
    int *block = counting(16, 8), out[16];
    unsigned mask;
    __asm__ volatile("vmovdqu32 (%0), %%zmm31; kxnorw %%k0, %%k0, %%k7" : : "r"(block) : "xmm31", "k7", "memory");
    USE(block[9] == 9); // BUG
    __asm__ volatile("vmovdqu32 %%zmm31, (%1); kmovw %%k7, %0" : "=r"(mask) : "r"(out) : "memory");
    printf("%d %x ", out[7], mask);
    USE(out[8] == 8); // BUG
    free(block);
}

// With the extension shown, the C library picks its own code for it.
APART void library(void) {
    for (int length = 0; length < 200; length += 7) {
        char *text = malloc(length + 1), line[256];
        memset(text, 'a', length);
        text[length] = 0;
        snprintf(line, sizeof line, "<%s>", text);
        sink += strlen(line) + !strchr(line, 'b') + !strstr(line, "ab") + strspn(text, "abc") + !strrchr(text, 'a');
        USE(strcmp(line + 1, text) > 0 && !memchr(text, 'b', length));
        free(text);
    }
}

int main(void) {
    tails();
    undefined_lanes();
    gathers();
    kept_across_calls();
    library();
    printf("%d\n", !!__builtin_cpu_supports("avx512f"));
}
