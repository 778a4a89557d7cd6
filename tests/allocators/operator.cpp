// An operator new that cuts its blocks from a global, or from CHUNKS of malloc's, or is only a WRAPPER.
#include <cstdlib>
#include <new>

alignas(16) static char pool[1 << 16];
static char *next, *end;

static void *cut(std::size_t size) {
    size = (size + 15) & ~std::size_t{15};
    if (size > std::size_t(end - next)) {
#ifdef CHUNKS
        next = static_cast<char *>(std::malloc(sizeof pool));
#else
        next = pool;
#endif
        end = next + sizeof pool;
    }
    next += size;
    return next - size;
}

void *operator new(std::size_t size) {
    if (size > sizeof pool) throw std::bad_alloc();
#ifdef WRAPPER
    return std::malloc(size);
#else
    return cut(size);
#endif
}

int *volatile kept[3];

int main() {
    for (auto &number : kept) number = new int(1);
}
