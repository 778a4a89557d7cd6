// `work` runs 5 * ROUNDS + 1 instructions, `fill` 4 + BYTES, and `stumble` 4, however often signals cut them short.
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/time.h>

enum { ROUNDS = 5000000, BYTES = 64 << 20 };
void work(long rounds), fill(char *start, long bytes), stumble(char *page);
#define FUNCTION(name, code) ".type " #name ", @function\n" #name ":\n" code "\n.size " #name ", . - " #name "\n"
__asm__(FUNCTION(work, "1: nop; mov (%rsp), %rax; add %rax, %rax; dec %rdi; jnz 1b; ret")
        FUNCTION(fill, "mov %rsi, %rcx; mov $1, %eax; rep stosb; ret")
        FUNCTION(stumble, "nop; movb $1, (%rdi); nop; ret"));

static volatile int ticks;
static char *page, buffer[BYTES];
static void tick(int signal) { ticks++; }
static void allow(int signal) { mprotect(page, 4096, PROT_WRITE); }

int main(void) {
    signal(SIGALRM, tick);
    signal(SIGSEGV, allow);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
    work(ROUNDS);
    fill(buffer, BYTES);
    stumble(page = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    return ticks == 0;
}
