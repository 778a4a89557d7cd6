// Takes each step that its arguments name, and so shuts itself in before it meets a bug.
#define _GNU_SOURCE
#include <dirent.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

static char *volatile sink;
static volatile int most = 0x7fffffff;

static void must(int failed) {
    if (failed) perror("confined"), _exit(99);
}

int main(int argc, char **argv) {
    for (char **step = argv + 1; *step; step++) {
#define STEP(name) if (!strcmp(*step, #name))
        STEP(chroot) must((geteuid() && unshare(CLONE_NEWUSER)) || chroot("jail") || chdir("/"));
        STEP(raw_chroot) must((geteuid() && unshare(CLONE_NEWUSER)) || syscall(SYS_chroot, "jail") || chdir("/"));
        // Another user is shut out of the folder. Anyone but root has to shut themselves out.
        STEP(setuid) must(geteuid() ? setuid(getuid()) || system("chmod a-w *.json") : setuid(65534));
        STEP(same_user) must(setuid(getuid()));
        STEP(forbid_files) must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 0}));
        STEP(use_up) for (must(setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16})); dup(0) >= 0;) {}
        STEP(close_all) for (int file = (closefrom(3), 3); file < 2000; file++) must(close(file) == 0);
        STEP(count) {
            DIR *folder = opendir("/proc/self/fd");
            while (readdir(folder)) putchar('.');
            closedir(folder);
        }
        STEP(overflow) sink = malloc(4), sink[4] = 0;
        STEP(leak) sink = malloc(4), sink = NULL;
        STEP(add) most += argc;
        STEP(vanish) _exit(0);
    }
}
