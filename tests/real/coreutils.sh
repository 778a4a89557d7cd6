seq 300000 | rev > in
$RUN sort --parallel=2 -S 20M in | $RUN sha256sum
$RUN cp --sparse=always in copy; $RUN cksum copy
$RUN factor 18446744073709551617 600851475143
$RUN timeout 0.2 sleep 500 || echo $?
