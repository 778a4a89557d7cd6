// Two threads do what the argument names, one after the other, with nothing that the detector takes for an order.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>
#include <sched.h>
#include <string>
#include <sys/prctl.h>
#include <thread>
#include <unistd.h>

static char text[64] = "abc";
static volatile char seen;

// The flag is a setting of the process, in the kernel.
static void say_done() { prctl(PR_SET_CHILD_SUBREAPER, 1); }

static void await_done() {
    for (int is_done = 0; !is_done; sched_yield()) prctl(PR_GET_CHILD_SUBREAPER, &is_done);
}

template <class First, class Second> static void in_turn(First first, Second second) {
    std::thread other([&] { first(), say_done(); });
    await_done();
    second();
    other.join();
}

struct Base {
    std::thread user;
    virtual void work() {}
    virtual ~Base() { user.join(); }
};

struct Derived : Base {
    void work() override {}
};

#define SCENE(name) if (!strcmp(words[1], name))

int main(int, char **words) {
    const auto look = [] { seen = text[1]; };
    const auto change = [] { text[1] = 'x'; };
    FILE *self = fopen(words[0], "r"), *scratch = tmpfile();
    time_t now = 0;
    char own[] = "a b", others[] = "c d", *block = new char[9000]();
    std::string line(40, ' ');
    std::ofstream log("/dev/null");
    line.clear(), log << "first";

    SCENE("snprintf") in_turn(look, [] { snprintf(text, sizeof text, "%d", 1234); });
    SCENE("printf") in_turn(change, [] { printf("%d %s\n", 1, text); });
    // Each string lies on the stack, after a floating-point argument that does too.
    SCENE("after-long-double") in_turn(change, [] { printf("%d %d %d %d %d %d %d %Lf %s", 1, 2, 3, 4, 5, 6, 7, 1.L, text); });
    SCENE("after-doubles") in_turn(change, [] {
        printf("%d %d %d %d %d %d %d %f %f %f %f %f %f %f %f %f %s", 1, 2, 3, 4, 5, 6, 7, .1, .2, .3, .4, .5, .6, .7, .8, .9, text);
    });
    SCENE("fgets") in_turn(look, [&] { seen = !fgets(text, sizeof text, self); });
    SCENE("sscanf") in_turn(look, [] { seen = sscanf("xyz", "%s", text); });
    SCENE("fread") in_turn(look, [&] { seen = fread(text, 2, 4, self); });
    SCENE("write") in_turn(change, [] { seen = write(1, text, 3); });
    SCENE("strcat") in_turn([] { seen = text[3]; }, [] { strcat(text, "def"); });
    SCENE("strncpy") in_turn([] { seen = text[9]; }, [] { strncpy(text, "a", 20); });
    SCENE("strchr") in_turn(change, [] { seen = !strchr(text, 'c'); });
    SCENE("qsort") in_turn(look, [] { qsort(text, 3, 1, [](const void *, const void *) { return 1; }); });
    SCENE("localtime") in_turn([&] { localtime(&now); }, [&] { localtime(&now); });
    SCENE("strtok") in_turn([&] { strtok(others, " "); }, [&] { strtok(own, " "); });
    SCENE("append") in_turn([&] { line.append("abc"); }, [&] { line.append("def"); });
    SCENE("stream") in_turn([&] { log << "abc"; }, [&] { log << "def"; });
    SCENE("files") in_turn([&] { change(), fputs("a", scratch), fflush(scratch); }, [&] { fgetc(self), change(); });
    SCENE("far-free") in_turn([&] { block[8000] = 1; }, [&] { delete[] block; });
    SCENE("after-free") in_turn([&] { delete[] block; }, [&] { seen = block[20]; });
    SCENE("base-destructor") {
        Base *volatile object = new Derived;
        object->user = std::thread([&] { object->work(), say_done(); });
        await_done();
        delete object;
    }
    SCENE("beside-strcat") in_turn(look, [] { strcat(text, "def"); });
    SCENE("beyond-strchr") in_turn([] { text[2] = 'x'; }, [] { seen = !strchr(text, 'b'); });
    SCENE("beyond-snprintf") in_turn([] { seen = text[3]; }, [] { snprintf(text, sizeof text, "%d", 12); });
}
