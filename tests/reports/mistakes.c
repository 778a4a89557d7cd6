// Beginners' mistakes in C, one to a function. The program runs the one that its argument names.
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct node { int value; struct node *next; };
struct student { char name[16]; int age; double mark; };

static int sum(const int *marks, int count) {
    int total;
    for (int i = 0; i < count; i++)
        total += marks[i];
    return total;
}

void total_never_set(void) {
    int marks[] = {20, 30, 40};
    if (sum(marks, 3) > 50)
        puts("pass");
}

void prints_unset(void) {
    int count;
    printf("%d\n", count);
}

void pointer_never_set(void) {
    struct student *best;
    best->age = 20;
}

void appends_to_unset_text(void) {
    char *line = malloc(32);
    strcat(line, "hello");
    free(line);
}

void next_never_set(void) {
    struct node *head = malloc(sizeof *head);
    head->value = 1;
    for (struct node *at = head; at != NULL; at = at->next)
        printf("%d\n", at->value);
    free(head);
}

void size_of_pointer(void) {
    struct student *s = malloc(sizeof(s));
    s->age = 20;
    free(s);
}

void size_of_pointer_type(void) {
    struct node *n = malloc(sizeof(struct node *));
    n->next = NULL;
    free(n);
}

void bytes_for_elements(void) {
    int count = 10;
    int *squares = malloc(count);
    for (int i = 0; i < count; i++)
        squares[i] = i * i;
    free(squares);
}

void far_past_the_end(void) {
    long *rows[8];
    for (int i = 0; i < 8; i++)
        rows[i] = calloc(32, sizeof(long));
    int column = 52;
    printf("%ld\n", rows[3][column]);
    for (int i = 0; i < 8; i++)
        free(rows[i]);
}

void text_without_end(void) {
    char *word = malloc(5);
    memcpy(word, "hello", 5);
    printf("%s\n", word);
    free(word);
}

void formats_too_much(void) {
    char *label = malloc(8);
    sprintf(label, "student %d", 1);
    free(label);
}

void frees_then_follows(void) {
    struct node *head = calloc(1, sizeof *head);
    for (struct node *at = head; at; at = at->next)
        free(at);
}

void prints_freed_text(void) {
    char *name = strdup("Ada");
    free(name);
    printf("Hello, %s\n", name);
}

void frees_twice(void) {
    int *a = malloc(4 * sizeof *a);
    int *b = a;
    free(a);
    free(b);
}

void frees_local(void) {
    int numbers[4] = {0};
    int *p = numbers;
    free(p);
}

void frees_literal(void) {
    char *name = malloc(16);
    name = "Ada";
    free(name);
}

void changes_literal(void) {
    char *greeting = "hello";
    greeting[0] = 'H';
}

void file_not_opened(void) {
    char line[80];
    FILE *input = fopen("no-such-file.txt", "r");
    fgets(line, sizeof line, input);
}

void scans_without_address(void) {
    int age = 0;
    sscanf("20", "%d", age);
}

void prints_number_as_text(void) {
    int mark = 90210;
    printf("mark: %s\n", mark);
}

void walks_off_list(void) {
    struct node last = {2, NULL}, first = {1, &last};
    printf("%d\n", first.next->next->value);
}

static char *make_title(void) {
    char title[64] = "Chapter one";
    char *result = title;
    return result;
}

void uses_returned_local(void) {
    char *heading = make_title();
    char initial = heading[0];
    putchar(initial);
}

void smashes_return_address(void) {
    char name[8];
    const char *input = "a name that is far longer than eight characters";
    strcpy(name, input);
}

void huge_local(void) {
    double grid[4000][4000];
    grid[0][0] = 1;
}

static long factorial(long n) {
    return n * factorial(n - 1);
}

void recursion_without_end(void) {
    printf("%ld\n", factorial(5));
}

void divides_by_zero(void) {
    int total = 90, count = 0;
    printf("%d\n", total / count);
}

void fails_assertion(void) {
    int count = -1;
    assert(count >= 0);
}

void negative_size(void) {
    int length = 6, header = 14;
    free(malloc(length - header));
}

void copies_onto_itself(void) {
    char line[32] = "  indented";
    strcpy(line, line + 2);
}

void loses_list(void) {
    struct node *head = NULL;
    for (int i = 0; i < 5; i++) {
        struct node *fresh = malloc(sizeof *fresh);
        fresh->next = head;
        head = fresh;
    }
}

void frees_only_outer(void) {
    int **grid = malloc(3 * sizeof *grid);
    for (int row = 0; row < 3; row++)
        grid[row] = malloc(4 * sizeof(int));
    free(grid);
}

void closes_twice(void) {
    FILE *log = fopen("/dev/null", "w");
    fclose(log);
    fclose(log);
}

static void *worker(void *job) {
    free(job);
    return NULL;
}

void freed_by_other_thread(void) {
    pthread_t thread;
    struct student *job = calloc(1, sizeof *job);
    pthread_create(&thread, NULL, worker, job);
    pthread_join(thread, NULL);
    job->mark = 1.5;
}

int main(int argc, char **argv) {
    void (*mistake)(void) = dlsym(RTLD_DEFAULT, argv[1]);
    mistake();
}
