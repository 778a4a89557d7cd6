# Each option, with the words that may follow its "=".
_vakt() {
    local line=${COMP_LINE:0:COMP_POINT} words word
    read -ra words <<<"$line"
    [[ $line == *[[:space:]] ]] && words+=('')
    local current=${words[-1]} name
    case ${words[1]} in
    explain) local -A options=(
@explain@
    ) ;;
    report) local -A options=(
@report@
    ) ;;
    *) local -A options=(
@run@
    )
        # What follows the program's name is the program's.
        for word in "${words[@]:1:${#words[@]}-2}"; do
            [[ $word == -- || $word != -* ]] && return
        done
        if [[ $current != -* && $current != */* ]]; then
            mapfile -t COMPREPLY < <(compgen -c -- "$current"; ((${#words[@]} == 2)) && compgen -W 'explain report' -- "$current")
            return
        fi
        ;;
    esac
    if [[ $current == --*=* ]]; then
        name=${current%%=*}=
        [[ ${options[$name]-} == FILE ]] && return
        mapfile -t COMPREPLY < <(compgen -W "${options[$name]-}" -- "${current#*=}")
    elif [[ $current == -* ]]; then
        mapfile -t COMPREPLY < <(compgen -W "${!options[*]}" -- "$current")
        [[ ${COMPREPLY[0]-} == *= ]] && compopt -o nospace 2>/dev/null
    fi
    return 0
}
complete -o default -F _vakt vakt
