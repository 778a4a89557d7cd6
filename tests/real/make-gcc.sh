# findings: the compiler's sparse sets read memory that was never written
echo 'int f(int n) { return n < 2 ? n : f(n-1) + f(n-2); }' > f.c
echo 'int f(int), printf(const char *, ...); int main(void) { printf("%d\n", f(20)); }' > m.c
printf 'CFLAGS=-O2\nall: m\n\t./m\nm: m.o f.o\n' > Makefile
$RUN make -s -j2; sha256sum f.o m.o
