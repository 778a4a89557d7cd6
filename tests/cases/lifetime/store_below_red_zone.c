// Hand-written code keeps a value further below the stack pointer than a signal's frame would spare.
// expect: stack-use-after-return
// modes: memcheck
// builds: gcc -O0, clang -O2
int main(void) {
#ifdef __x86_64__
#define STORE_AT(offset) __asm__ volatile("movq $0, " #offset "(%%rsp)" ::: "memory")
#define PROBE __asm__ volatile("orq $0, -4096(%%rsp); movl %%eax, -8192(%%rsp)" ::: "memory", "cc")
#else
#define STORE_AT(offset) __asm__ volatile("stur xzr, [sp, " #offset "]" ::: "memory")
#define PROBE
#endif
    PROBE;
    STORE_AT(-256); // BUG
}
