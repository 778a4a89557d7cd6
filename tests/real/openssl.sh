seq 200000 > in; k=000102030405060708090a0b0c0d0e0f
$RUN openssl enc -aes-128-ctr -K $k -iv $k -in in | $RUN openssl dgst -sha256
$RUN openssl enc -chacha20 -K $k$k -iv $k -in in | $RUN openssl dgst -sha3-512
$RUN openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out key
$RUN openssl dgst -sha512 -sign key -out sig in; openssl dgst -sha512 -prverify key -signature sig in
