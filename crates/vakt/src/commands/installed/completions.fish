# Whether the cursor is among the options of this subcommand, or for "run" before the program's name.
function __vakt_is_in
    set -l words (commandline -opc)[2..]
    if test $argv[1] = run
        not string match -qr -- '^([^-]|--$)' $words ''
    else
        test "$words[1]" = $argv[1]
    end
end

complete -c vakt -n 'test (count (commandline -opc)) = 1' -a 'explain report'
complete -c vakt -n '__vakt_is_in run' -a '(__fish_complete_command)'
@run@
@explain@
@report@
