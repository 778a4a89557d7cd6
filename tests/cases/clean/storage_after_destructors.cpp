// Storage whose object was destroyed is copied and used again, and ends of containers are formed but not read.
// expect: clean
// modes: memcheck
// builds: gcc -O0, clang -O0
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <vector>

struct Counted { long first = 1, second = 2, third = 3; ~Counted() {} };
struct Slot { alignas(8) char bytes[sizeof(Counted)]; bool is_used; };
struct Flags { unsigned low : 1, high : 1; };
struct Root { int root = 1; virtual ~Root() {} };
struct Left : virtual Root { std::string left = "left"; };
struct Fails : Left { std::vector<int> ids{1}; Fails() { throw 1; } };

int main() {
    Slot slots[2] = {};
    (new (slots[0].bytes) Counted)->~Counted();
    Slot *from = &slots[0], *to = &slots[1];
    *to = *from;
    (new (slots[0].bytes) Counted)->~Counted();
    std::memcpy(to, from, sizeof *to);
    (new (slots[0].bytes) Counted)->~Counted();
    Flags *flags = new (slots[0].bytes) Flags;
    flags->high = 1;
    try { Fails fails; } catch (int) {}

    std::vector<int> ids{3, 1, 2};
    ids.reserve(8);
    std::sort(&ids[0], &ids[ids.size()]);
    int *next = &ids[ids.size()];
    ids.push_back(4);
    std::map<std::string, std::function<std::string()>> makers;
    std::ostringstream out;
    for (int round = 0; round < 3; round++) {
        auto shared = std::make_shared<std::string>(std::to_string(round));
        makers["last"] = [shared] { return *shared + "!"; };
        out << makers["last"]() << shared->c_str()[shared->size()] + (*shared)[shared->size()];
    }
    std::printf("%d %d %d %s\n", flags->high, next[-1], *next, out.str().c_str());
}
