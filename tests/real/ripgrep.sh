mkdir d; for i in $(seq 40); do seq $i 7 90000 > d/$i; done
$RUN rg -j2 --mmap -c '^(12|7)\d*[35]$' d | sort
