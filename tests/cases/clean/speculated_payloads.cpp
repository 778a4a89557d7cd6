// Optimisers test an empty optional's or a variant's payload before its tag, and compare padding in atomics.
// expect: clean
// modes: memcheck
// builds: gcc -O2, gcc -O3, clang -O2, clang -O3
#include <atomic>
#include <immintrin.h>
#include <memory>
#include <optional>
#include <stdio.h>
#include <variant>

#define NOINLINE __attribute__((noinline))

struct Query {
    std::optional<int> low, high;
    std::optional<double> scale;
    std::optional<char> letter;
    std::variant<char, long> key;
    Query() {}
};

struct alignas(8) Tagged {
    char tag;
    int value;
};

int hits;

NOINLINE void hit() { hits++; }

NOINLINE void by_value(std::optional<int> a, std::optional<int> b, std::optional<char> c) {
    if (a && *a > 5)
        hit();
    if (a == b)
        hit();
    if (c == 'x' || (b && *b != 3))
        hit();
    if (a && b && *a < *b && *b < 100)
        hit();
}

NOINLINE double by_reference(const Query &query) {
    if (query.scale && *query.scale > 1.5)
        hit();
    if (query.low != query.high)
        hit();
    if (auto *number = std::get_if<long>(&query.key); number && *number > 7)
        hit();
    return query.scale ? (*query.scale < 0 ? 1.0 : 2.0) : 0.5;
}

NOINLINE void count_up(std::atomic<Tagged> &shared) {
    Tagged old = shared.load(), next;
    do {
        next = old;
        next.value++;
    } while (!shared.compare_exchange_weak(old, next));
}

// The fourth lane is never set, and never counts.
__attribute__((target("sse4.1"))) NOINLINE float length_squared(const float *vector) {
    return _mm_cvtss_f32(_mm_dp_ps(_mm_loadu_ps(vector), _mm_loadu_ps(vector), 0x71));
}

int main(int argc, char **) {
    double sum = 0;
    for (int i = 0; i < 16; i++) {
        auto query = std::make_unique<Query>();
        if (i & argc)
            query->low = i;
        if (i & 2)
            query->high = 9;
        if (i & 4)
            query->scale = i / 4.0, query->letter = 'x';
        if (i & 8)
            query->key = long{i};
        by_value(query->low, query->high, query->letter);
        sum += by_reference(*query);
    }
    std::unique_ptr<Tagged> first(new Tagged);
    first->tag = first->value = argc;
    std::atomic<Tagged> shared(*first);
    count_up(shared);
    std::unique_ptr<float[]> vector(new float[4]);
    vector[0] = vector[1] = vector[2] = argc;
    printf("%d %g %d %g\n", hits, sum, shared.load().value, length_squared(vector.get()));
}
