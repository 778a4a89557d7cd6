// A correct program whose allocator locks, prints, and gives each thread a pool of its own.
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { THREADS = 4, HEADER = 16 };

static struct pool { _Alignas(HEADER) char bytes[1 << 20]; size_t used; } pools[THREADS + 1];
static int pools_taken;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local struct pool *pool;

void *malloc(size_t size) {
    if (!pool) pthread_mutex_lock(&lock), pool = &pools[pools_taken++], pthread_mutex_unlock(&lock);
    char line[32], *block = pool->bytes + pool->used + HEADER;
    pool->used += (size + 2 * HEADER - 1) / HEADER * HEADER;
    ((size_t *)block)[-1] = size;
    write(1, line, snprintf(line, sizeof line, "malloc %zu\n", size));
    return block;
}

void free(void *block) {}

void *calloc(size_t count, size_t size) { return memset(malloc(count * size), 0, count * size); }

void *realloc(void *old, size_t size) {
    size_t old_size = old ? ((size_t *)old)[-1] : 0;
    return old ? memcpy(malloc(size), old, old_size < size ? old_size : size) : malloc(size);
}

static void *work(void *unused) { return malloc(7); }

int main(void) {
    pthread_t threads[THREADS];
    write(1, "main\n", 5), malloc(5);
    for (int at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, work, NULL);
    for (int at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    write(1, "done\n", 5);
}
