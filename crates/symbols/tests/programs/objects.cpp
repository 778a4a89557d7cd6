// Each label is what the test must say about the address beside it.
#include <array>
#include <memory>
#include <string>
#include <vector>

extern "C" void stop(const char *label, const void *subject);

namespace bank {
struct Named {
    virtual ~Named() {}
    int id = 0;
};
struct Account : Named {
    Account();
    long history[6];
    long balance;
};
Account::Account() {}
Account Treasury;
}

struct Counted {
    ~Counted() { stop("unknown", nullptr); }
    int a, b, c;
};

class Matrix {
    float *cells;

public:
    __attribute__((noinline)) Matrix(int size) : cells(new float[size]) { stop("matrix.cells[3] in float[4]", cells + 3); }
};

int main() {
    std::array<int, 3> small{};
    stop("small[2] in std::array<int, 3>", &small[2]);
    stop("Treasury.id in bank::Account", &bank::Treasury.id);
    bank::Named *named = new bank::Account;
    stop("named.balance in bank::Account", &static_cast<bank::Account *>(named)->balance);
    Counted *counted = new Counted[2];
    stop("counted[1].b in Counted[2]", &counted[1].b);
    std::vector<double> prices(4);
    std::array<std::vector<std::string>, 2> lists;
    stop("lists[1] in std::array<std::vector<std::string>, 2>", &lists[1]);
    stop("prices[3] in double[4]", &prices[3]);
    auto owner = std::make_unique<bank::Account>();
    stop("owner.history[2] in bank::Account", &owner->history[2]);
    auto shared = std::make_shared<bank::Account>();
    asm volatile("" : : "r"(&shared) : "memory");
    stop("shared.balance in bank::Account", &shared->balance);
    Matrix matrix(4);
    stop("unknown", nullptr);
    delete named;
}
