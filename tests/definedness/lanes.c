// Hot vector code on lanes of which some are never set. Only the last branch looks at one of those.
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 64 };

int main(void) {
    unsigned char *in = malloc(16 * COUNT), *out = malloc(16 * COUNT);
    for (int i = 0; i < 16 * COUNT; i++)
        if (i % 4 != 3) in[i] = i;
    volatile __m128i order = _mm_set_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, -1, 9, 8, 15, 13, 14, 12);
    __m128i weight = _mm_set1_epi16(77), zero = _mm_setzero_si128();
    long odd = 0;
    for (int round = 0; round < 200; round++) {
        for (int i = 0; i < COUNT; i++) {
            __m128i pixels = _mm_min_epu8(_mm_shuffle_epi8(((volatile __m128i *)in)[i], order), _mm_set1_epi8(200));
            __m128i low = _mm_srli_epi16(_mm_mullo_epi16(_mm_unpacklo_epi8(pixels, zero), weight), 8);
            __m128i high = _mm_srli_epi16(_mm_mullo_epi16(_mm_unpackhi_epi8(pixels, zero), weight), 8);
            ((volatile __m128i *)out)[i] = _mm_add_epi8(_mm_packus_epi16(low, high), pixels);
        }
        for (int i = 0; i < 16 * COUNT; i++)
            if (i % 4 != 3 && out[i] % 2) __asm__ volatile("inc %0" : "+r"(odd));
    }
    printf("%ld\n", odd);
    if (out[3] % 2) puts("odd"); // BUG
    free(in), free(out);
}
