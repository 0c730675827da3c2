# Writes the shell's state to $__mw_state, in the format that save.bash describes.
__mw_save() {
    {
        builtin print -rn -- $'\0__mw_on=(\n'
        builtin setopt
        builtin print -r -- '); builtin setopt $__mw_on'
        builtin emulate -LR zsh -o extended_glob -o no_xtrace
        builtin unfunction __mw_save zshexit
        builtin print -rn -- $'\0'"$PWD"$'\0'
        builtin umask
        builtin print -rn -- $'\0'"${(Fk)functions}"$'\n'"${(Fk)aliases}"$'\0'
        local __mw_name
        local -a __mw_plain=(${(k)parameters[(R)(scalar|array|association|integer|float)(-readonly|)(-unique|)]})
        __mw_plain=(${__mw_plain:#(__mw*|path|fpath|status|ZSH_*|zsh_*|signals|TTY|PWD|OLDPWD)})
        (($#__mw_plain)) && builtin typeset -p -- $__mw_plain
        builtin functions
        builtin alias -L
        builtin alias -Ls
        for __mw_name in ${(k)parameters[(R)*export*]}; do
            builtin print -rn -- $'\0'"$__mw_name=${(P)__mw_name}"
        done
        builtin print -rn -- $'\0end'
    } >|$__mw_state
}
zshexit() { { __mw_save } 2>/dev/null }
# That hook outlasts a line's own trap, but is not run when `set -e` ends the shell.
trap 'if (( $+functions[__mw_save] )); then zshexit; fi' EXIT
