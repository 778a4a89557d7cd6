// Beginners' mistakes in C++, one to a function. The program runs the one that its argument names.
#include <dlfcn.h>
#include <iostream>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <vector>

struct Account {
    double history[10];
    double balance;
};

struct Buffer {
    int *data = new int[8];
    ~Buffer() { delete[] data; }
};

class Counter {
    int count;

  public:
    Counter() {}
    bool is_empty() const { return count == 0; }
    void add() { count++; }
};

struct Peer {
    std::shared_ptr<Peer> other;
};

extern "C" {
void uses_deleted() {
    Account *a = new Account;
    delete a;
    a->balance = 5;
}

void deletes_twice() {
    Account *a = new Account;
    delete a;
    delete a;
}

void copies_owner() {
    Buffer first;
    Buffer second = first;
}

void round_brackets() {
    int *marks = new int(10);
    marks[3] = 1;
    delete marks;
}

void plain_delete() {
    float *gains = new float[16];
    delete gains;
}

void plain_delete_of_objects() {
    std::string *names = new std::string[3];
    delete names;
}

void frees_new() {
    Account *a = new Account;
    free(a);
}

void vector_one_past() {
    std::vector<int> marks(5);
    for (size_t i = 0; i <= marks.size(); i++)
        marks[i] = 0;
}

void empty_vector() {
    std::vector<int> marks;
    marks[0] = 1;
}

void grows_while_looping() {
    std::vector<int> numbers = {1, 2};
    for (int number : numbers)
        numbers.push_back(number);
}

void erases_while_looping() {
    std::map<int, int> ages = {{1, 20}};
    for (auto it = ages.begin(); it != ages.end(); ++it)
        ages.erase(it);
}

void text_of_temporary() {
    const char *text = std::string("a text that is too long to be kept inline").c_str();
    char first = text[0];
}

void member_never_set() {
    Counter counter;
    if (counter.is_empty())
        std::cout << "empty\n";
}

void streams_unset() {
    int total;
    std::cout << total << '\n';
}

void method_of_null() {
    Counter *counter = nullptr;
    counter->add();
}

void uses_moved_pointer() {
    auto first = std::make_unique<Account>();
    auto second = std::move(first);
    first->balance = 5;
}

void index_throws() {
    std::vector<int> marks(5);
    marks.at(5) = 1;
}

void holds_each_other() {
    auto left = std::make_shared<Peer>();
    auto right = std::make_shared<Peer>();
    left->other = right;
    right->other = left;
}

void never_deletes() {
    auto *names = new std::vector<int>(100);
}
}

int main(int, char **argv) {
    auto mistake = reinterpret_cast<void (*)()>(dlsym(RTLD_DEFAULT, argv[1]));
    mistake();
}
