// Each leak has a size of its own. `LOST` marks the lines that may be named for blocks of these sizes; with `!`, a line
// must be named in optimised code too, and with `?`, none need be.
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define APART __attribute__((noinline))

struct box { char *text; long number; char *more; };
struct node { struct node *next, *previous; char room[100]; };

struct box kept;
char *table[8];
volatile int yes = 1;
void *volatile seen;
jmp_buf back;

APART char *make(int size) { char *block = calloc(size, 1); seen = block; seen = 0; return block; }
APART void use(const void *block) { if (!yes) puts(block); }
APART void fill(struct box *box, int size) { box->text = make(size); }

APART int early_return(void) {
    char *block = make(101);
    if (yes)
        return -1; // LOST 101
    free(block);
    return 0;
}

APART void early_return_with_no_result(void) {
    char *block = make(102);
    if (yes)
        return; // LOST 102
    free(block);
}

APART void runs_to_its_end(void) {
    char *block = make(103);
    use(block);
} // LOST 103

APART int last_return(void) {
    char *block = make(104);
    if (!yes)
        return 1;
    use(block);
    return 0; // LOST 104
}

APART void continues(void) {
    for (int round = 0; round < 4; round++) {
        char *block = make(105);
        if (round % 2)
            continue; // LOST 105
        free(block);
    }
}

APART void block_ends(void) {
    for (int round = 0; round < 3; round++) {
        char *block = make(106); // LOST 106
        use(block);
    } // LOST 106
    use("");
}

APART void replaces_local(void) {
    char *block = make(107);
    use(block);
    block = make(8); // LOST 107
    free(block);
}

APART void clear(void) {
    kept.text = 0; // LOST 108 !
}

APART void outlives_its_block(void) {
    {
        char *block = make(108);
        kept.text = block;
    }
    use("");
    clear();
    use("");
}

APART void discard(struct box *box) {
    free(box); // LOST 109 !
    use("");
}

APART void owner_goes_first(void) {
    struct box *box = (struct box *)make(sizeof *box);
    fill(box, 109);
    discard(box);
}

APART void wipe(void *start, size_t size) {
    memset(start, 0, size); // LOST 110 !
    use("");
}

APART void struct_assigned(struct box *to, const struct box *from) {
    *to = *from; // LOST 111 !
}

APART char *take(void) {
    char *block = kept.text;
    kept.text = 0;
    return block;
}

APART void drops_result(void) {
    fill(&kept, 112);
    take(); // LOST 112
    use("");
}

APART int taken_and_then_left(void) {
    char *block = kept.text;
    clear();
    if (yes)
        return 1; // LOST 113
    free(block);
    return 0;
}

APART void jump(void) { longjmp(back, 1); }

APART void jumped_over(void) {
    char *block = make(114);
    jump(); // LOST 114
    free(block);
}

APART int fails_by_goto(void) {
    char *first = make(8), *second = make(115);
    if (yes)
        goto out;
    free(second);
out:
    free(first);
    return 0; // LOST 115
}

APART void link_ring(void) {
    struct node *a = (struct node *)make(sizeof *a), *b = (struct node *)make(sizeof *b);
    a->next = a->previous = b, b->next = b->previous = a;
    table[1] = (char *)b;
}

APART void drop_ring(void) {
    table[1] = 0; // LOST 120 !
}

APART void shrinks(void) {
    char **list = (char **)make(4 * sizeof *list);
    list[3] = make(116);
    list = realloc(list, sizeof *list); // LOST 116
    use(list);
    free(list);
}

APART void unmaps(void) {
    struct box *page = mmap(0, 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fill(page, 117);
    munmap(page, 65536); // LOST 117 !
    use("");
}

APART void reads_over(void) {
    int ends[2];
    fill(&kept, 118);
    if (!pipe(ends) && write(ends[1], "\0\0\0\0\0\0\0", 8) == 8)
        yes = read(ends[0], &kept.text, 8) == 8; // LOST 118 !
}

APART void set(char **out, int size) {
    *out = make(size); // LOST 119
}

APART void overwritten_by_callee(void) {
    char *block = 0;
    set(&block, 119);
    set(&block, 8);
    free(block);
}

APART void *in_thread(void *argument) {
    struct box *box = argument;
    char *block = box->more;
    box->more = 0;
    if (yes)
        return 0; // LOST 121
    free(block);
    return 0;
}

APART void moves_along(void) {
    char *cursor = make(122);
    cursor += 5;
    use(cursor);
    cursor = 0; // LOST 122
    use(cursor);
}

APART int returns_from_inner_block(void) {
    while (yes) {
        char *block = make(123);
        if (yes)
            return 2; // LOST 123
        free(block);
    }
    return 0;
}

APART int consume(char *block) {
    use(block);
    return yes; // LOST 124
}

APART void hands_over(void) {
    consume(make(124)); // LOST 124
    use("");
}

// The variable still holds the pointer when the next round sets it, long after its block has ended.
APART void looks_and_then_drops(void) {
    for (int round = 0; round < 3; round++) {
        {
            char *block = table[2];
            use(block);
        }
        if (round == 1)
            table[2] = 0; // LOST 125
    }
}

APART void walk(int steps) {
    for (int step = 0; step < steps; step++)
        table[3] += step % 2 ? -1 : 1;
}

APART void busy_and_then_dropped(void) {
    table[3] = make(126);
    walk(2000 * yes);
    table[3] = 0; // LOST 126
    use("");
}

APART void replace(char **place, char *block) {
    *place = block; // LOST 127 ?
}

// It is lost at an instruction that no longer makes notes for it, so an earlier note must not be shown.
APART void lost_where_it_is_busy(void) {
    table[4] = make(127);
    for (int round = 0; round < 2000; round++)
        replace(&table[4], table[4]);
    table[5] = table[4], table[5] = 0;
    replace(&table[4], 0);
}

int main(void) {
    // Hot code is translated a second time.
    for (int round = 0; round < 3000; round++)
        early_return(), outlives_its_block(), owner_goes_first(), drops_result();
    early_return(), early_return_with_no_result(), runs_to_its_end(), last_return(), continues(), block_ends();
    replaces_local(), outlives_its_block(), owner_goes_first(), drops_result(), fails_by_goto();
    fill(&kept, 110), wipe(&kept, sizeof kept * yes);
    static const struct box empty;
    fill(&kept, 111), struct_assigned(&kept, yes ? &empty : &kept);
    fill(&kept, 113), taken_and_then_left();
    if (!setjmp(back))
        jumped_over();
    link_ring(), drop_ring(), shrinks(), unmaps(), reads_over(), overwritten_by_callee(), moves_along();
    returns_from_inner_block(), hands_over(), busy_and_then_dropped(), lost_where_it_is_busy();
    table[2] = make(125), looks_and_then_drops();
    pthread_t thread;
    kept.more = make(121);
    pthread_create(&thread, 0, in_thread, &kept);
    pthread_join(thread, 0);
    printf("%d %s\n", yes, "done");
}
