$RUN seq -f %.19g 0.1 0.1 0.5
$RUN /usr/bin/printf '%.20g %g\n' 4.2 1e4000
printf '%s\n' 1e400 1e-400 inf 1e399 0 | $RUN sort -g
