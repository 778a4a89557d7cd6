echo 'int printf(); int main() { long s = 0; for (int i = 0; i < 999999; i++) s += i % 13; printf("%ld\n", s); return 0; }' > a.c
$RUN tcc -run a.c
