$RUN bash -c 'trap "echo trapped" USR1; kill -USR1 $$; declare -A n
while read -r a b; do n[$b]=$a; done < <(seq 20000 | sed s/.*\\\(..\\\)/\\1/ | grep 7 | sort | uniq -c)
(exit 3) & wait $!; echo $? ${#n[@]} ${n[77]}; yes | head -1; echo ${PIPESTATUS[@]}'
