// The words in which the table of library functions writes its examples. harness.c has what they do.
#define _GNU_SOURCE
#include <alloca.h>
#include <argp.h>
#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <grp.h>
#include <iconv.h>
#include <locale.h>
#include <mntent.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <pwd.h>
#include <regex.h>
#include <semaphore.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <dlfcn.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/timerfd.h>
#include <sys/times.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <syslog.h>
#include <termios.h>
#include <unistd.h>
#include <utmp.h>
#include <wordexp.h>

// What is checking: Memcheck's guard zones, its check of variables, a race detector, or the runtime of vakt-cc.
enum mode { HEAP = 1, VARIABLES = 2, RACES = 4, COMPILED = 8 };

// A buffer of which the call needs every byte. Each in turn is made one byte too short.
#define BUF(size) PLACE(size, NULL)
#define TEXT(text) PLACE(sizeof text, text)
#define CHARS(text) PLACE(sizeof text - sizeof *text, text)
#define OBJ(type, ...) PLACE(sizeof(type), (&(struct { char none; type value; }){0 __VA_OPT__(, {__VA_ARGS__})}.value))

// The call is held to the whole of this buffer, though the library may touch less.
#define WHOLE(buffer) (leave_out(HEAP), buffer)
// The library holds on to it, or may use any part.
#define KEPT(buffer) (leave_out(HEAP | RACES), buffer)
// It is a lock, which threads may share.
#define HANDLE(buffer) (leave_out(HEAP | VARIABLES | RACES), buffer)
// Its variable is not checked: its address is not in a register, or the function is chosen for the processor.
#define INNER(buffer) (leave_out(VARIABLES), buffer)
// It follows a format, and so may be passed in a list.
#define MORE(buffer) (leave_out(takes_list ? VARIABLES : 0), buffer)

// Room enough for a fortified call, and a `float` that survives a call with no prototype.
#define ANY (-1L)
#define SINGLE ((union { float single; double whole; }){2.5f}.whole)
// The bytes that a store of one writes.
#define LONG_DOUBLE (__LDBL_MANT_DIG__ == 64 ? 10 : sizeof(long double))

#define PLACE(size, contents)                                                                                          \
    ({                                                                                                                 \
        const void *contents_ = contents;                                                                              \
        size_t size_ = size, room_ = room_for(size_);                                                                  \
        char *buffer_;                                                                                                 \
        if (mode == VARIABLES) buffer_ = alloca(room_);                                                                \
        else buffer_ = malloc(room_);                                                                                  \
        fill(buffer_, contents_, size_);                                                                               \
        buffer_;                                                                                                       \
    })

typedef struct { void *first, *second; } two_pointers;
typedef struct { int first, second; } two_ints;
struct row {
    const char *name;
    void (*call)(void);
    int takes_list, synchronises;
};

extern const struct row rows[];
extern enum mode mode;
extern int takes_list;
extern void *function;
extern char spare[];
extern locale_t locale;
extern size_t folder_size;

void leave_out(int modes), fill(char *buffer, const void *contents, size_t size);
size_t room_for(size_t size), name_size(void *function);
// These call `function` with so many fixed arguments and a list of the rest.
void with_list_1(void *, ...), with_list_2(void *, void *, ...), with_list_3(void *, void *, void *, ...);
void with_list_4(void *, void *, void *, void *, ...), with_list_5(void *, void *, void *, void *, void *, ...);
// Fresh things to work on. The streams are the standard ones, and the input is "12 abc\n" over and over.
FILE *input(void), *output(void);
int file(void), terminal(void), connected(void), listener(void), ready_events(void), queue(void), child(void);
long pending(void);
timer_t timer(void);
pthread_t thread(void), ended_thread(void);
void *message(char *three_bytes), *pile(void), *pattern(void), *decoder(void), *idle(void *);
int descending(const char *, const char *);
