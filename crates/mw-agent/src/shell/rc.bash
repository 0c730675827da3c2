# shellcheck shell=bash
# Prints what an interactive shell has after its rc file. The fields, between NULs: "meanwhile", the shell's own
# words, the options that its functions need, then a kind, a name and a text for each definition, and "end".
builtin unset HISTFILE IFS
builtin set -f +eu
builtin printf '\0meanwhile\0'
builtin compgen -bk
builtin printf '\0'
builtin shopt -q extglob && builtin shopt -p extglob
for __mw_name in $(builtin compgen -A function); do
    builtin printf '\0function\0%s\0' "$__mw_name"
    builtin declare -f -- "$__mw_name"
done
for __mw_name in $(builtin compgen -a); do
    builtin printf '\0alias\0%s\0' "$__mw_name"
    builtin alias -- "$__mw_name"
done
builtin printf '\0end\0'
