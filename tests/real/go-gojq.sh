command -v gojq >/dev/null || exit 77
$RUN gojq -nc '[range(30000) | {k: (. * . % 97 | tostring), v: .}] | group_by(.k) | map(map(.v) | add) | .[:8]'
