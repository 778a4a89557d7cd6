// The peak is 1,001,024 bytes, and a little above an earlier one.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <valgrind/valgrind.h>

struct account { long balance; long audit; int flags; int spare; };

void *wrapper(size_t size) { return malloc(size); }
void *large(void) { return wrapper(1000000); }
void *idle(void) { return malloc(1000); }

long accounts(void) {
    long sum = 0;
    for (int i = 0; i < 200; i++) {
        struct account *account = malloc(sizeof *account);
        account->balance = i;
        account->audit = i;
        account->flags = 1;
        sum += account->balance + account->flags;
        free(account);
    }
    return sum;
}

void grows(void) {
    char *text = malloc(100);
    text[0] = 1;
    text = realloc(text, 300);
    _Bool failed = write(STDOUT_FILENO, memset(text, 'x', 1), 1) != 1;
    free(text + failed);
}

void *reader(void *table) {
    for (int i = 0; i < 1000000; i++) (void)((volatile long *)table)[i % 2];
    return NULL;
}

void shared(void) {
    long *table = calloc(2, sizeof(long));
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, reader, table);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    free(table);
}

void copies(void) {
    char from[500] = "twelve bytes", to[500];
    for (int i = 0, size = 400; i < 10; i++) memcpy(to, from, size); // GCC may copy a constant size itself.
    strcpy(to, from);
    for (int weight = 1; weight <= 4; weight++) VALGRIND_DO_CLIENT_REQUEST_STMT(VG_USERREQ_TOOL_BASE('D', 'H'), weight, 0, 0, 0, 0);
}

int deep(int levels) {
    volatile char frame[10000];
    return frame[0] = levels ? deep(levels - 1) : 0;
}

int main(void) {
    void *block = large(), *unused = idle();
    accounts();
    free(block);
    free(unused);
    grows();
    shared();
    copies();
    return deep(49);
}
