// Blocks pass between mimalloc's own names and the standard ones. The lines marked BUG are reported, and no other.
#include <cstdio>
#include <cstdlib>
#include <string>

extern "C" {
void *mi_zalloc_aligned(size_t, size_t), *mi_rezalloc(void *, size_t), *mi_heap_new(), *mi_heap_malloc(void *, size_t);
void mi_free(void *), mi_heap_destroy(void *);
char *mi_strdup(const char *);
bool mi_is_in_heap_region(const void *);
}

int main() {
    delete[] new std::string[3];
    delete new int;
    mi_free(malloc(3));
    char *copy = (char *)realloc(mi_strdup("copy"), 100), *zeros = (char *)mi_zalloc_aligned(8, 256);
    void *heap = mi_heap_new(), *empty = realloc(malloc(1), 0);
    free(mi_heap_malloc(heap, 9));
    mi_heap_malloc(heap, 10);
    mi_heap_destroy(heap);
    printf("%s %zu %d %d\n", copy, (size_t)zeros % 256, mi_is_in_heap_region(zeros), empty != nullptr);
    zeros = (char *)mi_rezalloc(zeros, 300);
    printf("%d\n", zeros[299]);
    free(copy), free(empty), mi_free(zeros);
    volatile char stale = zeros[2]; // BUG
}
