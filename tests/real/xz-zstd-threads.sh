seq 300000 > in
$RUN xz -2 -T2 --block-size=300k -c in | $RUN xz -dT2 | sha256sum
$RUN zstd -q -6 -T2 -B512k -c in | sha256sum
