#compdef vakt

local -a run explain report
run=(
@run@
)
explain=(
@explain@
)
report=(
@report@
)

if ((CURRENT > 2)) && [[ $words[2] == (explain|report) ]]; then
    local mode=$words[2]
    shift words
    ((CURRENT--))
    _arguments "${(@P)mode}" '*:file:_files'
else
    ((CURRENT == 2)) && [[ $PREFIX != -* ]] && compadd explain report
    _arguments -S -A '-*' "$run[@]" '(-)1:program:_command_names -e' '*::arguments:_default'
fi
