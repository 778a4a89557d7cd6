// Each label is what the test must say about the address beside it.
#include <stdlib.h>

void stop(const char *label, const void *subject);

struct point { int x, y, z; };
struct message { char kind; long body; unsigned low : 3, high : 20; union { short number; void *link; }; char last; };
struct text { int length; char letters[]; };
typedef struct { struct point corners[2]; double *weights; } Shape;

long Grid[3][4];
struct point *volatile Kept;
enum colour { RED, GREEN = -2 };

__attribute__((noinline)) static void *checked(size_t size) {
    void *block = malloc(size);
    if (!block) abort();
    return block;
}

__attribute__((noinline)) static struct point *make_points(int count) {
    return checked(count * sizeof(struct point));
}

__attribute__((noinline)) void variables(int rows) {
    static unsigned short counts[7];
    struct message msg = {0};
    Shape shapes[2] = {0};
    stop("Grid[2][1] in long[3][4]", &Grid[2][1]);
    stop("counts[6] in unsigned short[7]", &counts[6]);
    stop("msg.body in struct message", &msg.body);
    stop("padding after msg.kind in struct message", &msg.kind + 1);
    stop("padding after msg.last in struct message", &msg.last + 7);
    stop("msg.high in struct message", (char *)&msg + 17);
    stop("msg.link in struct message", (char *)&msg.link + 4);
    stop("shapes[1].corners[1].z in Shape[2]", &shapes[1].corners[1].z);
#ifndef __OPTIMIZE__
    float varying[rows][3];
    stop("varying[4][2] in float[5][3]", &varying[4][2]);
    stop("varying[0][1] in float[5][3]", &varying[0][1]);
    varying[0][0] = 0;
#endif
}

__attribute__((noinline)) void values(void) {
    volatile signed char small = -3;
    volatile char letter = 'q';
    volatile double real = 2.5;
    volatile enum colour colour = GREEN;
    stop("values colour=GREEN letter='q' real=2.5 small=-3", 0);
    small += letter + real + colour;
}

__attribute__((noinline)) void heap(void) {
    struct point *points = malloc(5 * sizeof *points);
    stop("points[4].y in struct point[5]", &points[4].y);
    Shape *shape = checked(sizeof *shape);
    shape->weights = malloc(3 * sizeof(double));
    stop("shape.corners[1].x in Shape", &shape->corners[1].x);
    stop("shape->weights[2] in double[3]", &shape->weights[2]);
    struct text *text = malloc(sizeof *text + 12);
    stop("text.letters[11] in struct text", &text->letters[11]);
    Kept = make_points(2);
    stop("Kept[1].x in struct point[2]", &Kept[1].x);
    void *untyped = malloc(16);
    stop("unknown", untyped);
    short *volatile later = untyped;
    stop("later[3] in short[8]", later + 3);
    stop("points[0].x in struct point[5]", points);
    free(points);
    free(shape);
    free(text);
}

int main(int count, char **words) {
    variables(count + 4 + !words);
    values();
    heap();
    return 0;
}
