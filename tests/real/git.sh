export GIT_CONFIG_NOSYSTEM=1 GIT_{AUTHOR,COMMITTER}_{NAME=a,EMAIL=a@example.invalid,DATE='1700000000 +0000'}
git init -q -b main r; cd r
for i in $(seq 60); do seq $i 3000 > f$i; done
$RUN git add .; $RUN git commit -qm one
sed -i s/99/x/ f1*; $RUN git commit -qam two
$RUN git repack -adq; $RUN git fsck --strict; $RUN git log --stat
