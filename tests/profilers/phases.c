// Three quarters of the run is `first`, in two stretches.
static volatile long sink;
void first(long rounds) { while (rounds--) sink += rounds; }
void second(long rounds) { while (rounds--) sink ^= rounds; }

int main(void) {
    first(2000000);
    second(1000000);
    first(1000000);
}
