// Something for each thing that a debugger does.
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int counter, from_thread;
char *kept, text[16];
volatile int is_released;

int twice(int number) { return 2 * number; }

void *worker(void *unused) {
    from_thread = 5;
    return unused;
}

void on_signal(int signal) { counter += signal; }

void lose(void) { *(volatile char *)malloc(77) = 0; }

void checkpoint(void) {}

int main(int count, char **words) {
    if (count > 1) {
        puts("waiting");
        fflush(stdout);
        while (!is_released)
            if (!strcmp(words[1], "sleep")) usleep(100000);
        return 4;
    }
    kept = malloc(10);
    kept[0] = 'a';
    counter = twice(21);
    memset(text, 'x', count + 7);
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
    signal(SIGUSR1, on_signal);
    raise(SIGUSR1);
    lose();
    kept[10] = 1; // The error.
    checkpoint();
    printf("counter %d\n", counter);
    return 3;
}
