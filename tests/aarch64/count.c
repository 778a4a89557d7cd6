/* Runs a command, and then prints on standard error how many instructions it and its children ran outside the kernel. */
#include <linux/perf_event.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **arguments) {
    struct perf_event_attr event = {.size = sizeof event, .type = PERF_TYPE_HARDWARE, .config = PERF_COUNT_HW_INSTRUCTIONS,
                                    .inherit = 1, .disabled = 1, .enable_on_exec = 1, .exclude_kernel = 1};
    int counter = syscall(SYS_perf_event_open, &event, 0, -1, -1, PERF_FLAG_FD_CLOEXEC), status;
    long instructions;
    if (counter < 0) return perror("count: QEMU counts only with -icount"), 1;
    if (fork() == 0) return execvp(arguments[1], arguments + 1), perror(arguments[1]), 127;
    if (wait(&status) < 0 || read(counter, &instructions, sizeof instructions) < 0) return perror("count"), 1;
    fprintf(stderr, "%ld\n", instructions);
    return status != 0;
}
