// A handler starts with the first rights to the protection keys, and its return puts back the program's.
// cpu: ospke
#include "t.h"

static int key;
static char *page;
static sigjmp_buf out;

static void look(int number, siginfo_t *info, void *context) {
    SAY("in the handler: %d", pkey_get(key));
    pkey_set(key, PKEY_DISABLE_ACCESS | PKEY_DISABLE_WRITE);
}

static void refused(int number, siginfo_t *info, void *context) {
    SAY("code %d, the key %d, the page %d", info->si_code, info->si_pkey == key, (u64)info->si_addr - (u64)page < PAGE);
    siglongjmp(out, 1);
}

int main(void) {
    NEED((key = pkey_alloc(0, 0)) >= 0, "protection keys");
    on(SIGUSR1, look, 0), on(SIGSEGV, refused, 0);
    for (int rights = 0; rights < 3; rights++) pkey_set(key, rights), raise(SIGUSR1), SAY("after it: %d", pkey_get(key));

    page = map(PAGE, RWX);
    emit(page, 7);
    CHECK(pkey_mprotect(page, PAGE, RWX, key) == 0);
    pkey_set(key, PKEY_DISABLE_WRITE);
    if (!sigsetjmp(out, 1)) *(volatile char *)(page + 100) = 1;
    if (!sigsetjmp(out, 1)) SAY("%zu", strlen(page + 100));

    // A key does not keep code from running.
    CHECK(pkey_mprotect(page, PAGE, RX, key) == 0);
    SAY("rights %d, the code gives %d", pkey_get(key), call(page));
    int sum = 0;
    for (int i = 0; i < 100000; i++) sum += call(page);
    SAY("and when it is hot, %d", sum);
    return done();
}
