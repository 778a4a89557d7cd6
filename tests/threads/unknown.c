// Accesses that only the source could call plain or atomic, and updates that lose a count whatever it says.
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define publish(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELEASE)
#define observe(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

struct tally { long before, count; };

int flag, ready, flags[64], index_in_use = 3;
long data, count, counts[8], values[64], *mailbox;
struct tally *tally;

static void *raise_flag(void *unused) {
    flag = 1;
    return unused;
}

static void *send(void *unused) {
    data++;
    publish(ready, 1);
    return unused;
}

static void *receive(void *unused) {
    while (!observe(ready)) sched_yield();
    data++;
    return unused;
}

static void *send_each(void *unused) {
    for (int at = 0; at < 64; at++) values[at]++, publish(flags[at], 1);
    return unused;
}

static void *receive_each(void *unused) {
    for (int at = 0; at < 64; at++) {
        while (!observe(flags[at])) sched_yield();
        values[at]++;
    }
    return unused;
}

// It loads and stores one place, but that is no update.
static void *take(void *unused) {
    long *letter = observe(mailbox);
    publish(mailbox, NULL);
    return letter;
}

static void *add(void *unused) { return count++, unused; }

static void *add_to_member(void *unused) { return tally->count += 2, unused; }

static void *add_to_element(void *unused) { return counts[index_in_use]++, unused; }

static void *watch_then_add(void *unused) {
    pthread_t adders[2];
    for (int at = 0; at < 2; at++) pthread_create(&adders[at], NULL, add, NULL);
    for (int at = 0; at < 2; at++) pthread_join(adders[at], NULL);
    return unused;
}

static void *watch(void *unused) { return (void *)*(volatile long *)&count; }

static void together(void *(*one)(void *), void *(*other)(void *)) {
    pthread_t threads[2];
    pthread_create(&threads[0], NULL, one, NULL), pthread_create(&threads[1], NULL, other, NULL);
    pthread_join(threads[0], NULL), pthread_join(threads[1], NULL);
}

#define SCENE(name) if (!strcmp(words[1], name))

int main(int unused, char **words) {
    tally = calloc(1, sizeof *tally);
    SCENE("stores") together(raise_flag, raise_flag);
    SCENE("publish") together(send, receive);
    SCENE("publish-each") together(receive_each, send_each), memset(flags, 0, sizeof flags), together(send_each, receive_each);
    SCENE("take") together(take, take);
    SCENE("count") together(add, add);
    SCENE("member") together(add_to_member, add_to_member);
    SCENE("element") together(add_to_element, add_to_element);
    SCENE("watched") together(watch, watch_then_add);
}
