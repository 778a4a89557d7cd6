// Marked as lost.c is.
#include <map>
#include <memory>
#include <queue>
#include <stdexcept>
#include <string>
#include <vector>

#define APART __attribute__((noinline))

volatile int yes = 1;
void *volatile seen;

APART char *make(int size) { char *block = new char[size](); seen = block; seen = nullptr; return block; }
APART void check() { if (yes) throw std::runtime_error("no"); }

APART void thrown_over() {
    char *block = make(101);
    check(); // LOST 101
    delete[] block;
}

APART void thrown_over_with_destructors() {
    std::string name(40, 'x');
    char *block = make(102);
    check(); // LOST 102
    delete[] block;
}

APART void throws_itself() {
    char *block = make(103);
    if (yes)
        throw 1; // LOST 103
    delete[] block;
}

APART void caught_in_the_same_function() {
    try {
        char *block = make(104);
        check(); // LOST 104
        delete[] block;
    } catch (const std::exception &) {
    }
    seen = nullptr;
}

APART int returns_past_destructors() {
    std::string name(40, 'x');
    char *block = make(105);
    if (yes) {
        std::vector<int> numbers(3);
        for (int number : numbers) {
            std::string text(number, 'x');
            if (text.empty())
                return -1; // LOST 105
            seen = nullptr;
        }
        seen = nullptr;
    }
    delete[] block;
    return 0;
}

struct Holder {
    char *block;
    APART explicit Holder(char *given) : block(given) {}
    APART void reset(char *given) {
        block = given; // LOST 106
    }
};

APART void holders() {
    Holder *holder = new Holder(make(106));
    holder->reset(make(107));
    delete holder; // LOST 107
    seen = nullptr;
}

struct Forgetful {
    char *block = make(115);
    APART ~Forgetful() { seen = nullptr; }
};

APART void destructor_forgets() {
    Forgetful *object = new Forgetful;
    delete object; // LOST 115
    seen = nullptr;
}

APART void vector_of_pointers() {
    auto *blocks = new std::vector<char *>;
    for (int round = 0; round < 5; round++)
        blocks->push_back(make(108));
    delete blocks; // LOST 108
    seen = nullptr;
}

APART void erased_from_map() {
    std::map<int, char *> blocks;
    blocks[1] = make(109);
    blocks.erase(1); // LOST 109
    seen = nullptr;
}

APART void taken_from_queue() {
    std::queue<char *> waiting;
    for (int round = 0; round < 3; round++)
        waiting.push(make(113));
    while (!waiting.empty()) {
        char *block = waiting.front();
        waiting.pop(); // LOST 113
        if (yes && block)
            break; // LOST 113
        delete[] block;
    }
    for (; !waiting.empty(); waiting.pop())
        delete[] waiting.front();
}

APART void cleared() {
    std::vector<char *> blocks;
    blocks.push_back(make(114));
    blocks.clear(); // LOST 114
    blocks.push_back(nullptr);
    seen = nullptr;
}

APART void released() {
    std::unique_ptr<char[]> block(make(110));
    block.release(); // LOST 110
    seen = nullptr;
}

APART void temporary() {
    Holder(make(111)); // LOST 111
    seen = nullptr;
}

struct Pool {
    char *blocks[8];
    int count;
    APART Pool() : count(0) {}
};

// GCC gives this `continue` no line of its own.
APART void shares_its_place_with_a_later_object() {
    for (int round = 0; round < 2; round++) {
        Pool pool;
        if (round == 0) {
            pool.blocks[pool.count++] = make(112); // LOST 112
            continue; // LOST 112
        }
        seen = nullptr;
    }
}

struct Node {
    std::shared_ptr<Node> parent;
    std::vector<std::shared_ptr<Node>> children;
};

APART void cycle() {
    auto root = std::make_shared<Node>();
    auto leaf = std::make_shared<Node>();
    root->children.push_back(leaf);
    leaf->parent = root;
} // LOST 56

// These are inlined even without optimisation, as parts of the C++ library are. Their lines are not their callers'.
#define INLINED inline __attribute__((always_inline))
struct Guard { APART ~Guard() { seen = nullptr; } };
struct InlinedGuard { INLINED ~InlinedGuard(); };
INLINED void inlined();

APART int returns_past_inlined_code() {
    char *block = make(116);
    if (yes) {
        Guard guard;
        inlined();
        if (yes)
            return -1; // LOST 116
        seen = nullptr;
    }
    delete[] block;
    return 0;
}

APART int returns_past_inlined_destructors() {
    InlinedGuard outer;
    char *block = make(117);
    if (yes) {
        InlinedGuard inner;
        if (yes)
            return -1; // LOST 117
        seen = nullptr;
    }
    delete[] block;
    return 0;
}

INLINED void inlined() { seen = nullptr; }
INLINED InlinedGuard::~InlinedGuard() { seen = nullptr; }

int main() {
    for (auto throws : {thrown_over, thrown_over_with_destructors, throws_itself})
        try { throws(); } catch (...) {}
    caught_in_the_same_function(), returns_past_destructors(), holders(), vector_of_pointers(), erased_from_map();
    destructor_forgets(), released(), temporary(), shares_its_place_with_a_later_object(), cycle();
    returns_past_inlined_code(), returns_past_inlined_destructors();
#ifndef __OPTIMIZE__ // Otherwise nothing shows that an element has been removed.
    taken_from_queue(), cleared();
#endif
}
