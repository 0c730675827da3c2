# Prints what an interactive shell has after its rc file, in the format that rc.bash describes.
builtin unset HISTFILE
builtin emulate -R zsh -o no_aliases
builtin zmodload zsh/parameter
builtin print -rn -- $'\0meanwhile\0'"${(k)builtins} ${reswords}"$'\0'
for __mw_name in ${(k)functions}; do
    # One that is still to be loaded needs the user's fpath.
    [[ $functions[$__mw_name] == *'builtin autoload -X'* ]] && continue
    builtin print -rn -- $'\0function\0'"$__mw_name"$'\0'
    builtin functions -- $__mw_name
done
for __mw_name in ${(k)aliases}; do
    builtin print -rn -- $'\0alias\0'"$__mw_name"$'\0'
    builtin alias -L -- $__mw_name
done
builtin print -rn -- $'\0end\0'
