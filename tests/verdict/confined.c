// Gives up something that a report needs, and then meets a bug: by itself, or in the program that its arguments name.
#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static int give_up(const char *what) {
    if (!strcmp(what, "root"))
        return chroot("empty") && (unshare(CLONE_NEWUSER) || chroot("empty"));
    if (!strcmp(what, "user"))
        return getuid() == 0 && setuid(65534);
    if (!strcmp(what, "size"))
        return setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
    if (!strcmp(what, "descriptors")) {
        if (setrlimit(RLIMIT_NOFILE, &(struct rlimit){16, 16}))
            return 1;
        while (fcntl(0, F_DUPFD_CLOEXEC, 0) >= 0) {}
        return 0;
    }
    closefrom(0);
    return clearenv();
}

int main(int argc, char **argv) {
    if (give_up(argv[1]))
        return 77;
    if (fork())
        return wait(NULL) < 0;
    if (argc > 2)
        execv(argv[2], argv + 2);
    char *volatile block = malloc(4);
    block[4] = 0;
    free(block);
}
