// Each argument chooses a bug that one of UBSan's checks sees before it does harm.
#include <stdlib.h>
#include <string.h>

struct node { long key; struct node *next; };
struct shelf { int slots[6]; int count; };

int before[200] = {1}, months[12] = {31}, after[200] = {2};
static volatile long sink;
static char *volatile nothing;

static void in_global(int index) { sink = months[index]; }
static void in_member(struct shelf *shelf, int index) { sink = shelf->slots[index]; }

static void in_local(int index) {
    short days[7] = {0};
    days[index] = 1;
    sink = days[0];
}

int main(int argc, char **argv) {
#define BUG(name) if (!strcmp(argv[1], #name))
    int number = argc > 2 ? atoi(argv[2]) : 0;
    struct shelf shelf = {{0}, 0};
    struct node *node = malloc(sizeof *node);
    BUG(global) in_global(number);
    BUG(local) in_local(number);
    BUG(member) in_member(&shelf, number);
    BUG(unset) sink = node->next->key;
    BUG(argument) sink = strlen(nothing);
    BUG(harmless) sink = memcmp(nothing, argv[1], number);
    BUG(again) for (char *bytes = (char *)node; number--;) bytes[sizeof *node + number % 8] = 0;
    free(node);
}
