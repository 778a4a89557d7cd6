// An instruction faults after Memcheck has done its bookkeeping, and runs again once the handler has opened the page.
#include "t.h"

static char *area;
static int faults;

static void open_page(int number, siginfo_t *info, void *context) {
    faults++;
    CHECK(mprotect((void *)((u64)info->si_addr & -PAGE), PAGE, RW) == 0);
}

// The second page of the area faults once.
static char *closed(void) {
    CHECK(mprotect(area + PAGE, PAGE, PROT_NONE) == 0);
    return area + PAGE;
}

static void unset(char *to, size_t size) {
    char *volatile fresh = malloc(size);
    memcpy(to, fresh, size);
    free(fresh);
}

// Branches on every byte.
static void show(const char *what, const void *bytes, size_t size) {
    long odd = 0;
    for (size_t i = 0; i < size; i++)
        if (((const volatile char *)bytes)[i] & 1) __asm__ volatile("inc %0" : "+r"(odd));
    SAY("%s: %ld odd bytes, %d faults", what, odd, faults);
}

static void copy(char *to, const char *from, size_t size) {
    __asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

int main(void) {
    static char ones[2 * PAGE];
    area = aligned_alloc(PAGE, 3 * PAGE);
    memset(ones, 1, sizeof ones);
    on(SIGSEGV, open_page, 0);
    char *page = area + PAGE, *to = area;
    size_t size = 2 * PAGE;

    closed();
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(1) : "memory");
    show("fill", area, 2 * PAGE);

    unset(area, 3 * PAGE), closed();
    copy(area, ones, 2 * PAGE);
    show("copy", area, 2 * PAGE);

    // Done twice, a move downwards would bring in the unset bytes that follow its source.
    unset(area, 3 * PAGE), memset(area + 100, 1, 2 * PAGE - 200), closed();
    copy(area, area + 100, 2 * PAGE);
    show("overlapping copy", area, 2 * PAGE - 200);

    unset(area, 3 * PAGE), closed();
    __asm__ volatile("std; rep movsb; cld" : "=D"(to), "=c"(size), "=S"(page)
                     : "0"(area + 2 * PAGE + 99), "1"(2 * PAGE), "2"(ones + 2 * PAGE - 1) : "memory");
    show("backward copy", area + 100, 2 * PAGE);

    u64 word = 1;
    unset(area, 3 * PAGE), page = closed();
    __asm__ volatile("xchg %0, %1" : "+r"(word), "+m"(*(u64 *)page));
    show("exchange", page, 8);

    unset(area, 3 * PAGE), word = (u64)closed();
    __asm__ volatile("mov (%0), %0" : "+r"(word) : : "memory");
    show("load over its address", "", 0);

    unset(area, 3 * PAGE), closed();
    __asm__ volatile("sub $128, %%rsp; push $1; popq %0; add $128, %%rsp" : "=m"(*(u64 *)page));
    show("pop", page, 8);

    // The frame that is left lies in the closed page, so the handler needs a stack of its own.
    stack_t other = {map(16 * PAGE, RW), 0, 16 * PAGE};
    CHECK(sigaltstack(&other, NULL) == 0);
    on(SIGSEGV, open_page, SA_ONSTACK);
    u64 popped[2];
    memset(area, 1, 3 * PAGE), closed();
    __asm__ volatile("xchg %2, %%rsp; pop %0; pop %1; xchg %2, %%rsp" : "=&r"(popped[0]), "=&r"(popped[1]) : "r"(page - 8) : "memory");
    show("two pops", popped, sizeof popped);

    unset(area, 3 * PAGE), closed();
    memset(area, 1, size = 2 * PAGE);
    show("memset", area, 2 * PAGE);

    unset(area, 3 * PAGE), closed();
    memcpy(area, ones, *(volatile size_t *)&size);
    show("memcpy", area, 2 * PAGE);

    unset(area, 3 * PAGE), memset(area + 100, 1, 2 * PAGE - 200), closed();
    memmove(area, area + 100, *(volatile size_t *)&size);
    show("memmove", area, 2 * PAGE - 200);
    free(area);
    return done();
}
