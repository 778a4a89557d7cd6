/* What the workload needs from a C library, in the build without libvakt_kasan.a. */
#include "kernel.h"

typedef uintptr_t __attribute__((may_alias)) word;

void *memcpy(void *to, const void *from, size_t size)
{
    size_t done = 0;
    if (((uintptr_t)to | (uintptr_t)from) % sizeof(word) == 0)
        for (; done + sizeof(word) <= size; done += sizeof(word))
            *(word *)((char *)to + done) = *(const word *)((const char *)from + done);
    for (; done < size; done++)
        ((char *)to)[done] = ((const char *)from)[done];
    return to;
}

void *memset(void *to, int value, size_t size)
{
    size_t done = 0;
    if ((uintptr_t)to % sizeof(word) == 0)
        for (; done + sizeof(word) <= size; done += sizeof(word))
            *(word *)((char *)to + done) = (word)-1 / 0xff * (unsigned char)value;
    for (; done < size; done++)
        ((char *)to)[done] = value;
    return to;
}

size_t strlen(const char *text)
{
    const char *end = text;
    while (*end)
        end++;
    return end - text;
}

int strcmp(const char *left, const char *right)
{
    while (*left && *left == *right)
        left++, right++;
    return (unsigned char)*left - (unsigned char)*right;
}
