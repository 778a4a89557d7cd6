$RUN busybox sh -c 'busybox seq 30000 | busybox gzip | busybox gunzip | busybox awk "{s+=\$1} END {print s}"'
