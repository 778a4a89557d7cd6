// Keeps more memory for each line that it reads, and answers each with a line.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <vector>

struct Entry { Entry *next; char *text; };
struct Session { char *buffer; };
struct Server {
    Entry *log;
    std::vector<Session *> sessions;
    std::map<int, int> counts;
} server;
char *first, *second, *counted, *tagged;
thread_local char *per_thread;

static void *grab(size_t size) { return calloc(size, 1); }
static void *xmalloc(size_t size) { return grab(size); }

static void remember() {
    Entry *entry = (Entry *)grab(sizeof *entry);
    *entry = {server.log, (char *)xmalloc(84)};
    server.log = entry;
}

static void open_sessions() {
    server.sessions.reserve(10);
    for (int number = 0; number < 10; number++)
        server.sessions.push_back(new Session{(char *)grab(1000000)});
}

int main() {
    open_sessions();
    first = second = (char *)grab(700);
    per_thread = (char *)grab(300);
    // A string that is held past its header, which records its length.
    counted = (char *)grab(43) + 2;
    counted[-2] = 40;
    // A pointer with a flag in its low bit.
    tagged = (char *)new Session{(char *)grab(9)} + 1;
    char *scratch = (char *)grab(5000);
    for (char line[32]; fgets(line, sizeof line, stdin); puts("done"), fflush(stdout))
        for (int count = atoi(line); count > 0; count--)
            remember();
    free(scratch);
}
