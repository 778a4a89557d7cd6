/* Correct code of the kinds that kernels run. `run --cost` counts the instructions that each part takes. */
#include "kernel.h"

static uint32_t random_state = 1;

static uint32_t next_random(void)
{
    random_state = random_state * 1664525 + 1013904223;
    return random_state >> 8;
}

struct entry {
    struct entry *next;
    unsigned uses;
    char name[];
};

static void random_name(char *name, unsigned variety)
{
    uint32_t number = next_random() % variety;
    for (const char *prefix = "file-"; *prefix;)
        *name++ = *prefix++;
    for (; number; number /= 26)
        *name++ = 'a' + number % 26;
    *name = 0;
}

/* A cache of names: nine lookups in ten hit. */
static uint32_t names(void)
{
    static struct entry *buckets[128];
    uint32_t result = 0;
    for (int i = 0; i < 10000; i++) {
        char name[24];
        uint32_t hash = 0;
        random_name(name, 1000);
        for (char *c = name; *c; c++)
            hash = hash * 31 + *c;
        struct entry **link = &buckets[hash % COUNT(buckets)];
        while (*link && strcmp((*link)->name, name) != 0)
            link = &(*link)->next;
        if (!*link) {
            size_t size = strlen(name) + 1;
            *link = kmalloc(sizeof **link + size);
            **link = (struct entry){0};
            memcpy((*link)->name, name, size);
        }
        result += ++(*link)->uses;
    }
    for (size_t i = 0; i < COUNT(buckets); i++) {
        for (struct entry *entry = buckets[i], *next; entry; entry = next) {
            next = entry->next;
            kfree(entry);
        }
    }
    return result;
}

/* Packets that are allocated, copied, queued, summed and freed. */
static uint32_t packets(void)
{
    static uint16_t wire[750];
    struct {
        uint16_t *data;
        size_t words;
    } queue[16] = {0};
    uint32_t sum = 0;
    for (size_t i = 0; i < COUNT(wire); i++)
        wire[i] = next_random();
    for (size_t i = 0; i < 1000 + COUNT(queue); i++) {
        __typeof__(*queue) *packet = &queue[i % COUNT(queue)];
        for (size_t word = 0; word < packet->words; word++)
            sum += packet->data[word];
        if (packet->data)
            kfree(packet->data);
        packet->words = i < 1000 ? 32 + next_random() % (COUNT(wire) - 32) : 0;
        packet->data = packet->words ? memcpy(kmalloc(2 * packet->words), wire, 2 * packet->words) : NULL;
    }
    return sum;
}

/* A queue of timers, as a binary heap. */
static uint32_t timers(void)
{
    enum { TIMERS = 1024 };
    uint32_t *due = memset(kmalloc(TIMERS * sizeof *due), 0, TIMERS * sizeof *due);
    for (int i = 0; i < 20000; i++) {
        uint32_t time = due[0] + next_random() % 4096;
        size_t at = 0;
        for (size_t child; (child = 2 * at + 1) < TIMERS; at = child) {
            child += child + 1 < TIMERS && due[child + 1] < due[child];
            if (time <= due[child])
                break;
            due[at] = due[child];
        }
        due[at] = time;
    }
    uint32_t first = due[0];
    kfree(due);
    return first;
}

/* Pages that are zeroed, written to and copied, as in fork. */
static uint32_t pages(void)
{
    uint32_t result = 0;
    for (int i = 0; i < 500; i++) {
        uint32_t *original = memset(alloc_pages(1), 0, PAGE_SIZE);
        for (int word = 0; word < 64; word++)
            original[next_random() % 1024] = word;
        uint32_t *copy = memcpy(alloc_pages(1), original, PAGE_SIZE);
        result += copy[i];
        free_pages(original);
        free_pages(copy);
    }
    return result;
}

void run_workload(void)
{
    static const struct {
        const char *name;
        uint32_t (*run)(void);
    } parts[] = {{"names", names}, {"packets", packets}, {"timers", timers}, {"pages", pages}};
    unsigned total = 0;
    for (size_t i = 0; i < COUNT(parts); i++) {
        uint32_t start = arch_nanoseconds(), result = parts[i].run(), took = arch_nanoseconds() - start;
        print("%s: %u instructions, result %u\n", parts[i].name, took, result);
        total += took;
    }
    print("total: %u instructions\n", total);
}
