// The running executable cannot be written, by any process of the run, and /proc/self/exe is the link that it is natively.
#include "t.h"
#include <limits.h>
#include <linux/openat2.h>
#include <sys/stat.h>

static struct stat own;

// An error number, or whether the file is this program's.
static int outcome(long descriptor) {
    struct stat about;
    if (descriptor < 0) return errno;
    CHECK(fstat(descriptor, &about) == 0 && close(descriptor) == 0);
    return -(about.st_ino == own.st_ino && about.st_dev == own.st_dev);
}

static int open2(int folder, const char *path, int flags, int resolve) {
    struct open_how how = {.flags = flags, .resolve = resolve};
    return outcome(syscall(SYS_openat2, folder, path, &how, sizeof how));
}

static int run(const char *program, const char *job, const char *argument) {
    pid_t child = fork();
    if (child == 0) execl(program, program, job, argument, NULL), _exit(99);
    return reap(child);
}

static void copy_to(const char *name) {
    int from = open("/proc/self/exe", O_RDONLY), to = open(name, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    char buffer[4096];
    for (long size; (size = read(from, buffer, sizeof buffer)) > 0;) CHECK(write(to, buffer, size) == size);
    CHECK(to >= 0 && close(from) == 0 && close(to) == 0);
}

int main(int count, char **arguments) {
    char *self = arguments[0], text[PATH_MAX] = "", task[64];
    CHECK(stat(self, &own) == 0);
    if (count == 3 && !strcmp(arguments[1], "write")) return outcome(open(arguments[2], O_WRONLY));
    if (count == 3) {
        CHECK(unlink(self) == 0 && readlink("/proc/self/exe", text, sizeof text - 1) > 0);
        return SAY("%s: %d", strrchr(text, '/'), outcome(open("/proc/self/exe", O_RDONLY))), 0;
    }

    int flags[] = {O_RDONLY, O_WRONLY, O_RDWR, O_RDONLY | O_TRUNC, O_WRONLY | O_APPEND | O_CREAT, O_WRONLY | O_CREAT | O_EXCL,
                   O_WRONLY | O_DIRECTORY, O_WRONLY | O_PATH, O_RDONLY | O_NOFOLLOW, O_WRONLY | O_NOFOLLOW};
    for (size_t at = 0; at < sizeof flags / sizeof *flags; at++)
        SAY("flags %#o: %d %d", flags[at], outcome(open(self, flags[at], 0)), outcome(open("/proc/self/exe", flags[at], 0)));
    SAY("creat %d, truncate %d", outcome(creat(self, 0755)), truncate(self, 0) ? errno : 0);

    int folder = open("/proc/self", O_PATH), root = open("/", O_PATH);
    int resolves[] = {0, RESOLVE_NO_MAGICLINKS, RESOLVE_NO_SYMLINKS, RESOLVE_NO_XDEV, RESOLVE_BENEATH, RESOLVE_IN_ROOT};
    for (size_t at = 0; at < sizeof resolves / sizeof *resolves; at++)
        SAY("resolve %#x: %d %d %d", resolves[at], open2(root, "/proc/self/exe", O_RDONLY, resolves[at]),
            open2(folder, "exe", O_RDONLY, resolves[at]), open2(root, realpath(self, text) + 1, O_WRONLY, resolves[at] & ~RESOLVE_NO_XDEV));
    sprintf(task, "/proc/%d/task/%d/./exe", getpid(), gettid());
    struct stat link;
    CHECK(lstat("/proc/self/exe", &link) == 0);
    SAY("by other names %d %d, link %o", outcome(open(task, O_RDONLY)), outcome(openat(folder, "exe", O_RDONLY)), link.st_mode);
    SAY("unlink %d", unlink("/proc/self/exe"));

    copy_to("twin");
    SAY("from another program: %d", run("./twin", "write", self));
    SAY("once that has ended: %d", outcome(open("twin", O_WRONLY)));
    SAY("deleted: %d", run("./twin", "delete", ""));
    return done();
}
