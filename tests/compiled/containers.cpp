// With no argument, forms the ends of containers and then uses what lies there in ways that are right. With one, makes
// that mistake. Each BUG has its name, and a part of what the report must say.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <deque>
#include <span>
#include <string>
#include <vector>

#define BUG(name) if (argc > 1 && !strcmp(argv[1], #name))

struct Flags {
    unsigned low : 1, high : 1;
    Flags() : low(1), high(0) {}
};

constexpr int sum_at_compile_time() {
    int all[] = {1, 2};
    std::span<int> both(all);
    return both[1] + both.front() + both.back();
}
static_assert(sum_at_compile_time() == 5);

int main(int argc, char **argv) {
    std::vector<int> ids{3, 1, 2, 4};
    ids.pop_back();
    std::vector<std::vector<int>> grid(3);
    grid.pop_back();
    std::deque<long> queue{1, 2, 3};
    queue.pop_back();
    std::string name = "a name that is too long to be short", empty;
    name.resize(2);
    int all[6] = {1, 3, 5, 2, 4, 6}, merged[6];
    std::span<int> low(all, 3), high(all + 3, 3);
    size_t three = 3;

    BUG(read) return ids[three]; // read ids[3], but ids.size() is 3
    BUG(write) ids[three] = 1; // wrote to ids[3], but ids.size() is 3
    BUG(copy) grid[0].push_back(ids[three]); // ids.size() is 3
    BUG(row) return grid[three - 1].size(); // grid.size() is 2
    BUG(deque) return queue[three - 1]; // read queue[2], but queue.size() is 2
    BUG(string) return name[three]; // read name[3], but name.size() is 2
    BUG(span) return low[three]; // read low[3], but low.size() is 3
    BUG(back) return empty.back(); // empty is empty
    BUG(front) return ids.clear(), ids.front(); // ids is empty

    std::sort(&ids[0], &ids[ids.size()]);
    int *next = &ids[ids.size()];
    ids.push_back(7);
    std::merge(&low[0], &low[low.size()], &high[0], &high[high.size()], merged);
    std::vector<Flags> flags;
    flags.reserve(4);
    Flags *first = &flags[0];
    flags.emplace_back();
    long *end = &queue[queue.size()];
    queue.push_back(9);
    const char *text = &empty.front();
    std::vector<bool> bits(2, true);
    printf("%d %d %d %ld %d %d\n", *next, merged[5], first->low, *end, *text + name[2], bits[1] && bits.back());
}
