// Ends in the way that ENDING names.
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(void) {
    volatile char *block = malloc(5000), *nothing = NULL;
    for (int i = 0; i < 5000; i++) block[i] = i;
    const char *ending = getenv("ENDING");
    if (!strcmp(ending, "crash")) *nothing = 1;
    if (!strcmp(ending, "interrupt")) raise(SIGTERM);
    if (fork()) wait(NULL);
}
