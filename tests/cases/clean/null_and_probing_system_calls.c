// Calls that take a null pointer, and the ways in which libraries ask what a kernel has or what can be read.
// expect: clean
// modes: memcheck
// builds: gcc -O0
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define SHOW(call) printf("%s: %d\n", #call, (errno = 0, (void)(call), errno))

int main(void) {
    int ends[2], pair[2], file = memfd_create("file", 0);
    char *closed = mmap(0, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pipe(ends) || socketpair(AF_UNIX, SOCK_DGRAM, 0, pair)) return 2;
    SHOW(write(ends[1], NULL, 0));
    SHOW(futimens(file, NULL));
    SHOW(sendto(pair[0], "text", 4, 0, NULL, 0));
    SHOW(recvfrom(pair[1], NULL, 0, MSG_PEEK | MSG_TRUNC, NULL, NULL));
    SHOW(syscall(SYS_statx, 0, NULL, 0, 0xfff, NULL));
    SHOW(syscall(SYS_seccomp, 1, 0, NULL));
    SHOW(prctl(PR_SET_SECCOMP, 2, NULL, 0, 0));
    SHOW(syscall(SYS_rt_sigprocmask, ~0, closed, NULL, 8));
    SHOW(write(ends[1], closed, 1));
}
