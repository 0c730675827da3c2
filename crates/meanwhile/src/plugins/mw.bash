# shellcheck shell=bash
# meanwhile for bash. In ~/.bashrc: eval "$(mw init bash)"
#
# The comma is an alias that ends in a comment, so bash shows and remembers the line, and reads none
# of it. The text is put aside when Enter is pressed, before even history expansion has seen it.

_mw_prompt='' _mw_last='' _mw_undo='' _mw_is_captured='' _mw_is_first_line='' _mw_recent=()

read -r _mw_flag </proc/$$/stat
read -r _ _ _ _mw_flag _ <<<"${_mw_flag##*) }"
_mw_flag=@TERMINALS@/$_mw_flag

_mw_accept() {
    [[ -n $_mw_is_first_line ]] || return 0
    _mw_is_first_line=
    case $READLINE_LINE in
    ', '* | ,)
        _mw_prompt=${READLINE_LINE:2} _mw_is_captured=1 _mw_undo=:
        # A comment ends with its line.
        READLINE_LINE=${READLINE_LINE//$'\n'/ }
        [[ $- != *H* ]] || _mw_undo+='; set -H'
        shopt -q interactive_comments || _mw_undo+='; shopt -u interactive_comments'
        shopt -q expand_aliases || _mw_undo+='; shopt -u expand_aliases'
        set +H
        shopt -s interactive_comments expand_aliases
        alias ,='_mw_ask #'
        ;;
    '' | ,*) ;;
    # A leading space asks for privacy.
    ' '*) _mw_last= ;;
    *)
        _mw_last=${READLINE_LINE:0:1000}
        _mw_recent=("${_mw_recent[@]:${#_mw_recent[@]}>9}" "$_mw_last")
        ;;
    esac
}

_mw_ask() {
    local last_status=$? recent
    if [[ -z $_mw_is_captured ]]; then
        echo 'mw: a prompt must be a line of its own, as you typed it, so this was not sent' >&2
        return 1
    fi
    printf -v recent '%s\n' "${_mw_recent[@]}"
    local -x MW_PROMPT='' MW_LAST_COMMAND=$_mw_last MW_LAST_STATUS=$last_status MW_RECENT_COMMANDS=${recent%$'\n'}
    _mw_is_captured=
    # The kernel passes on no variable over 128 KiB, and a character has up to four bytes.
    if ((${#_mw_prompt} < 32000)); then
        MW_PROMPT=$_mw_prompt
        command mw ask
    else
        printf %s "$_mw_prompt" | command mw ask
    fi
    return "$last_status"
}

alias ,='_mw_ask #'
function ,shell { command mw shell "$@"; }
function ,jobs { command mw ui "$@"; }
function ,new { command mw new "$@"; }
function ,mode { command mw mode "$@"; }
function ,model { command mw model "$@"; }
function ,compact { command mw compact "$@"; }

# Completes @path in a prompt. Readline replaces $2, which after an apostrophe is all that follows that.
_mw_mention() {
    local pattern=' @((\\.|[^ \\])*)$' begun path rest
    [[ ${COMP_LINE:0:COMP_POINT} =~ $pattern ]] || return 0
    begun=${BASH_REMATCH[1]//\\/}
    while IFS= read -r path; do
        rest=${path:${#begun}}
        if [[ -d ${path/#\~/$HOME} ]]; then rest+=/ && compopt -o nospace; fi
        COMPREPLY+=("$2${rest// /\\ }")
    done < <(compgen -f -- "$begun")
    # After a sole candidate, readline would close the quote that it takes the apostrophe for.
    if [[ ${#COMPREPLY[@]} == 1 && $2 == *[!\\]' '* ]]; then COMPREPLY+=("${COMPREPLY[0]} "); fi
}
complete -o default -F _mw_mention ,

# A DEBUG trap, such as a terminal's shell integration sets, would take our key for the user's command.
# $1 is what `trap -p DEBUG` printed at the first prompt.
_mw_spare_trap() {
    _mw_trap=
    eval "set -- $1"
    [[ -z ${3-} ]] || trap -- "case \$BASH_COMMAND in _mw_accept*) ;; *) $3"$'\n;; esac' DEBUG
}

_mw_precmd() {
    local last_status=$?
    [[ -n ${_mw_trap+set} ]] || _mw_spare_trap "${1-}"
    [[ -z $_mw_undo ]] || eval "$_mw_undo"
    _mw_prompt='' _mw_undo='' _mw_is_captured='' _mw_is_first_line=1
    [[ ! -e $_mw_flag ]] || command mw bulletins
    return "$last_status"
}

if [[ $- == *i* && ${PROMPT_COMMAND[*]-} != *_mw_precmd* ]]; then
    # Enter becomes two keys that no keyboard has: ours, and then the usual one.
    for _mw_keymap in emacs vi-insert vi-command; do
        # shellcheck disable=SC2016 # Passing $_ on keeps it as it was.
        bind -m "$_mw_keymap" -x '"\C-x\C-_1": _mw_accept "$_"'
        bind -m "$_mw_keymap" '"\C-x\C-_2": accept-line'
        bind -m "$_mw_keymap" '"\C-m": "\C-x\C-_1\C-x\C-_2"'
        bind -m "$_mw_keymap" '"\C-j": "\C-x\C-_1\C-x\C-_2"'
    done
    unset _mw_keymap
    # shellcheck disable=SC2016 # Inside a function the trap could not be seen.
    _mw_hook='_mw_precmd "${_mw_trap-$(trap -p DEBUG)}"'
    if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 501)); then
        # Never the first element, which a later PROMPT_COMMAND=… would replace.
        PROMPT_COMMAND=("${PROMPT_COMMAND[@]-}" "$_mw_hook")
    else
        PROMPT_COMMAND[0]=$_mw_hook$'\n'${PROMPT_COMMAND[0]-}
    fi
    unset _mw_hook
fi
