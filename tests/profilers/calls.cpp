// Each way to leave a function. `spin(n)` runs 2 * n + 1 instructions, and all else is small beside it.
#include <csetjmp>
#include <csignal>
#include <pthread.h>
#include <unistd.h>

#define FUNCTION(name, code) ".type " #name ", @function\n" #name ":\n" code "\n.size " #name ", . - " #name "\n"
__asm__(FUNCTION(spin, "1: dec %rdi; jnz 1b; ret")
        FUNCTION(tail, "mov $1000000, %edi; jmp spin")
        FUNCTION(ping, "dec %rdi; jnz pong; ret")
        FUNCTION(pong, "jmp ping"));

extern "C" {
void spin(long), tail(), ping(long);
static jmp_buf target;
static sigjmp_buf out_of_handler;

void recurse(int depth) { spin(100000); if (depth > 1) recurse(depth - 1); }
void jumper() { spin(1000000); longjmp(target, 1); }
void jumped_over() { jumper(); spin(9000000); }
void lands() { if (!setjmp(target)) jumped_over(); spin(2000000); }
void thrower() { spin(1000000); throw 1; }
void catches() { try { thrower(); } catch (int) { spin(2000000); } }
void handler(int signal) { spin(1000000); if (signal == SIGUSR2) siglongjmp(out_of_handler, 1); }
void raises(int signal) { raise(signal); spin(500000); }
void escapes() { if (!sigsetjmp(out_of_handler, 1)) raises(SIGUSR2); spin(2000000); }
void library() { for (int i = 0; i < 7; i++) getppid(); }
void *other_thread(void *) { spin(3000000); return nullptr; }
}

int main() {
    signal(SIGUSR1, handler);
    signal(SIGUSR2, handler);
    recurse(5);
    tail();
    ping(100000);
    lands();
    catches();
    raises(SIGUSR1);
    escapes();
    library();
    pthread_t thread;
    pthread_create(&thread, nullptr, other_thread, nullptr);
    pthread_join(thread, nullptr);
}
