// Makes each call of the table with exact buffers, and then with each buffer one byte too short, and counts the errors
// that the checker finds. Under a race detector, a second thread writes the byte after each buffer, or else the last.
// It prints a line for each call that went wrong, and the number of calls.
#include "harness.h"
#include <nss.h>
#include <obstack.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <valgrind/valgrind.h>

enum mode mode;
int takes_list;
void *function;
_Alignas(16) char spare[1 << 16];
locale_t locale;
size_t folder_size;

static int left_out, buffers, shortened, is_short, compiled_errors, errors_before, to_close[8], closing, message_queue = -1;

void __asan_on_error(void) { compiled_errors++; }
static int errors(void) { return mode == COMPILED ? compiled_errors : VALGRIND_COUNT_ERRORS; }

void leave_out(int modes) { left_out |= modes; }

size_t room_for(size_t size) {
    // A block of no bytes on the stack is no variable.
    if (size == 1) leave_out(VARIABLES);
    is_short = !(left_out & mode) && buffers++ == shortened;
    left_out = 0;
    return mode == RACES ? size + 1 : size - is_short;
}

static char *volatile target;
static sem_t has_target;

// The thread says that it is done through a limit, which no race detector takes for a message.
static void *meddle(void *unused) {
    for (struct rlimit done = {1, RLIM_INFINITY};; done.rlim_cur++) {
        sem_wait(&has_target);
        volatile char *byte = __atomic_load_n(&target, __ATOMIC_RELAXED);
        *byte = *byte;
        setrlimit(RLIMIT_LOCKS, &done);
    }
}

static void have_written(char *byte) {
    static rlim_t asked;
    __atomic_store_n(&target, byte, __ATOMIC_RELAXED);
    sem_post(&has_target);
    asked++;
    for (struct rlimit done; getrlimit(RLIMIT_LOCKS, &done), done.rlim_cur != asked;) sched_yield();
}

// A short buffer is filled past its end, so that the call goes just as far as with an exact one.
void fill(char *buffer, const void *contents, size_t size) {
    if (mode != RACES) VALGRIND_DISABLE_ERROR_REPORTING;
    for (size_t at = 0; at < size; at++) buffer[at] = contents ? ((const char *)contents)[at] : 0;
    if (mode != RACES) VALGRIND_ENABLE_ERROR_REPORTING;
    else have_written(buffer + size - is_short);
    errors_before = errors();
}

#define WITH_LIST(last, ...)                                                                                           \
    va_list list;                                                                                                      \
    va_start(list, last);                                                                                              \
    ((int (*)())function)(__VA_ARGS__, list)
void with_list_1(void *a, ...) { WITH_LIST(a, a); }
void with_list_2(void *a, void *b, ...) { WITH_LIST(b, a, b); }
void with_list_3(void *a, void *b, void *c, ...) { WITH_LIST(c, a, b, c); }
void with_list_4(void *a, void *b, void *c, void *d, ...) { WITH_LIST(d, a, b, c, d); }
void with_list_5(void *a, void *b, void *c, void *d, void *e, ...) { WITH_LIST(e, a, b, c, d, e); }

static int for_this_call(int descriptor) { return to_close[closing++] = descriptor; }

FILE *input(void) { return freopen("file", "r", stdin); }
FILE *output(void) { return freopen("/dev/null", "w", stdout); }

int file(void) {
    int descriptor = for_this_call(memfd_create("file", 0));
    pwrite(descriptor, "12 abc\n12 abc\n", 14, 0);
    return descriptor;
}

int terminal(void) {
    static int master;
    return master ? master : (master = posix_openpt(O_RDWR | O_NOCTTY));
}

// Three bytes are waiting.
int connected(void) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_DGRAM, 0, ends);
    write(for_this_call(ends[1]), "abc", 3);
    return for_this_call(ends[0]);
}

int listener(void) {
    struct sockaddr address = {AF_UNIX, "socket"};
    int server = for_this_call(socket(AF_UNIX, SOCK_STREAM, 0));
    unlink(address.sa_data);
    bind(server, &address, sizeof address), listen(server, 1);
    connect(for_this_call(socket(AF_UNIX, SOCK_STREAM, 0)), &address, sizeof address);
    return server;
}

int ready_events(void) {
    int events = for_this_call(epoll_create1(0));
    epoll_ctl(events, EPOLL_CTL_ADD, for_this_call(eventfd(1, 0)), &(struct epoll_event){EPOLLIN});
    return events;
}

int queue(void) {
    if (message_queue < 0) message_queue = msgget(IPC_PRIVATE, 0600);
    msgsnd(message_queue, (long[]){1, 0}, 3, 0);
    return message_queue;
}

int child(void) {
    int id = fork();
    if (id == 0) kill(getpid(), SIGKILL);
    return id;
}

// The set of the signal that it has raised.
long pending(void) {
    raise(SIGUSR1);
    return 1L << (SIGUSR1 - 1);
}

void *idle(void *nothing) { return nothing; }

pthread_t thread(void) {
    pthread_t id;
    pthread_create(&id, NULL, idle, NULL);
    return id;
}

timer_t timer(void) {
    timer_t id;
    timer_create(CLOCK_MONOTONIC, NULL, &id);
    return id;
}

static void *tell_id(void *id) { return (void *)(long)__atomic_exchange_n((int *)id, gettid(), __ATOMIC_RELEASE); }

pthread_t ended_thread(void) {
    pthread_t handle;
    int id = 0;
    pthread_create(&handle, NULL, tell_id, &id);
    while (!__atomic_load_n(&id, __ATOMIC_ACQUIRE) || tgkill(getpid(), id, 0) == 0) usleep(100);
    return handle;
}

void *message(char *three_bytes) {
    static struct iovec piece;
    static struct mmsghdr header;
    piece = (struct iovec){three_bytes, 3};
    header = (struct mmsghdr){{.msg_iov = &piece, .msg_iovlen = 1}};
    return &header;
}

void *pile(void) {
    static struct obstack pile;
    obstack_specify_allocation(&pile, 0, 0, malloc, free);
    return &pile;
}

void *pattern(void) {
    static regex_t pattern;
    regcomp(&pattern, "c", 0);
    return &pattern;
}

static void *find(const char *name) {
    char optional[99] = "__vakt_optional_";
    void *found = dlsym(RTLD_DEFAULT, strcat(optional, name)), *real = dlsym(RTLD_NEXT, name);
    // The runtime of vakt-cc has functions that this C library may lack.
    return !real ? NULL : found ? found : dlsym(RTLD_DEFAULT, name) ?: real;
}

void *decoder(void) {
    static long coder[8];
    ((void (*)())find("xdrmem_create"))(coder, spare, 99, 1);
    return coder;
}

int descending(const char *a, const char *b) { return 1; }

size_t name_size(void *function) {
    struct utsname names;
    uname(&names);
    int is_host = function == find("gethostname") || function == find("__gethostname_chk");
    return strlen(is_host ? names.nodename : names.domainname) + 1;
}

// A report that repeats an earlier one's stack may go uncounted, so each short buffer has a caller of its own.
#define CALLER(number) static void caller_##number(void (*call)(void)) { call(); }
CALLER(0) CALLER(1) CALLER(2) CALLER(3) CALLER(4) CALLER(5) CALLER(6)
static void (*const callers[])(void (*)(void)) = {caller_0, caller_1, caller_2, caller_3, caller_4, caller_5, caller_6};

static int errors_in(const struct row *row, int short_buffer) {
    memset(spare, 0, 4096);
    buffers = 0, shortened = short_buffer, errors_before = errors();
    callers[1 + short_buffer](row->call);
    int found = errors() - errors_before;
    while (closing) close(to_close[--closing]);
    return found;
}

// Nothing here may reach the terminal, the system's log, the network or the record of who is logged in.
static void keep_to_this_folder(void) {
    const char *databases[] = {"hosts", "networks", "ethers", "protocols", "services", "passwd", "group", "initgroups"};
    for (int at = 0; at < sizeof databases / sizeof *databases; at++) __nss_configure_lookup(databases[at], "files");
    setsid(), setlogmask(LOG_MASK(LOG_EMERG)), utmpname("utmp");
    FILE *text = fopen("file", "w");
    for (int line = 0; line < 9; line++) fputs("12 abc\n", text);
    fclose(text), symlink("abc", "link");
}

int main(int argc, char **argv) {
    int results = dup(1), calls = 0;
    sigset_t blocked = {{1L << (SIGUSR1 - 1)}};
    pthread_t meddler;
    mode = atoi(argv[1]), locale = newlocale(LC_ALL_MASK, "C", 0), folder_size = strlen(getcwd(spare, 4096)) + 1;
    keep_to_this_folder(), input(), output(), tzset();
    const char *libraries[] = {"libm.so.6", "libcrypt.so.1", "libtirpc.so.3", "libbsd.so.0"};
    for (int at = 0; at < 4; at++)
        if (!dlopen(libraries[at], RTLD_LAZY | RTLD_GLOBAL)) dprintf(results, "%s\n", dlerror());
    sigprocmask(SIG_BLOCK, &blocked, NULL);
    if (mode == RACES) sem_init(&has_target, 0, 0), pthread_create(&meddler, NULL, meddle, NULL);

    for (const struct row *row = rows; row->name; row++) {
        if (argc > 2 && strcmp(argv[2], row->name) || mode == RACES && row->synchronises) continue;
        function = find(row->name), takes_list = row->takes_list;
        if (!function) {
            dprintf(results, "absent %s\n", row->name);
            continue;
        }
        if (errors_in(row, -1)) dprintf(results, "false alarm in %s\n", row->name);
        for (int buffer = 0, count = buffers; buffer < count; buffer++, calls++)
            if (!errors_in(row, buffer)) dprintf(results, "missed in %s, buffer %d\n", row->name, buffer);
    }
    msgctl(message_queue, IPC_RMID, NULL);
    dprintf(results, "%d short buffers\n", calls);
    _exit(0);
}
