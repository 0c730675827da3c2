# meanwhile for zsh. In ~/.zshrc: eval "$(mw init zsh)"
#
# When a line that begins with ", " is accepted, its text is put aside, and for that one line the
# comma is an alias that ends in a comment. So zsh shows and remembers the line, and reads none of it.
# The functions that set options cannot use `emulate -L`, and are written to work under any.

typeset -g _mw_flag= _mw_prompt= _mw_last= _mw_widget= _mw_is_captured= _mw_completes= _mw_wraps=${_mw_wraps:-0}
typeset -ga _mw_recent _mw_undo
_mw_recent=() _mw_undo=()

_mw_line_finish() {
    case "${_mw_is_captured}${CONTEXT}:${BUFFER}" in
    'start:, '* | 'start:,')
        _mw_prompt="${BUFFER:2}" _mw_is_captured=1
        # A comment ends with its line.
        BUFFER="${BUFFER//$'\n'/ }"
        _mw_set nobanghist banghist
        ;;
    # A prompt that comes back through `!!`, or is pasted below a command, must not run either.
    'start:!'* | start:*$'\n, '*) ;;
    *) return 0 ;;
    esac
    _mw_set interactivecomments nointeractivecomments
    _mw_set aliases noaliases
    alias ,="_mw_ask ${histchars:2:1}"
}

_mw_set() {
    if [[ ! -o "$1" ]]; then
        _mw_undo+=("$2")
        setopt "$1"
    fi
}

_mw_restore() {
    if [[ ${#_mw_undo[@]} != 0 ]]; then setopt "${_mw_undo[@]}"; fi
    _mw_undo=() _mw_prompt= _mw_is_captured=
    unalias , 2>/dev/null || true
}

_mw_ask() {
    local last_status=$?
    emulate -L zsh
    if [[ -z $_mw_is_captured ]]; then
        print -u2 'mw: a prompt must be a line of its own, as you typed it, so this was not sent'
        return 1
    fi
    local -x MW_PROMPT= MW_LAST_COMMAND=$_mw_last MW_LAST_STATUS=$last_status MW_RECENT_COMMANDS=${(F)_mw_recent}
    # The kernel passes on no variable over 128 KiB, and a character has up to four bytes.
    if (($#_mw_prompt < 32000)); then
        MW_PROMPT=$_mw_prompt
        command mw ask
    else
        print -rn -- $_mw_prompt | command mw ask
    fi
    return $last_status
}

function , { _mw_ask; }
function ,shell { command mw shell "$@"; }
function ,jobs { command mw ui "$@"; }
function ,new { command mw new "$@"; }
function ,mode { command mw mode "$@"; }
function ,model { command mw model "$@"; }
function ,compact { command mw compact "$@"; }

# Completes @path in a prompt.
_mw_mention() {
    compset -P @
    _files
}

_mw_preexec() {
    # By now the line has been read. Its text is kept for _mw_ask.
    local text="$_mw_prompt" is_captured="$_mw_is_captured"
    _mw_restore
    _mw_prompt="$text" _mw_is_captured="$is_captured"
    _mw_note_command "$1"
}

_mw_note_command() {
    emulate -L zsh
    case $1 in
    ,*) ;;
    # A leading space asks for privacy.
    ' '*) _mw_last= ;;
    *)
        _mw_last=${1[1,1000]}
        _mw_recent+=($_mw_last)
        (($#_mw_recent <= 10)) || shift _mw_recent
        ;;
    esac
}

_mw_precmd() {
    _mw_restore
    # Frameworks that load later replace this widget without calling the one before.
    if [[ "${widgets[zle-line-finish]-}" != "$_mw_widget" ]]; then _mw_hook; fi
    # compinit may have run after this file.
    if [[ -z "$_mw_completes" && -n "${functions[compdef]-}" ]]; then
        _mw_completes=1
        compdef _mw_mention ,
    fi
    if [[ -e "$_mw_flag" ]]; then command mw bulletins || true; fi
}

# The daemon sends SIGURG when a line should not wait for the next prompt.
_mw_urgent() {
    if [[ -e "$_mw_flag" ]] && zle; then
        zle -I
        command mw bulletins </dev/null
    fi
    return 0
}

_mw_hook() {
    emulate -L zsh
    # Ours goes first, since a hook that fails keeps those after it from running.
    if [[ ${widgets[zle-line-finish]-} == user:azhw:* ]]; then
        local -a hooks
        zle -N _mw_line_finish
        zstyle -g hooks zle-line-finish widgets
        zstyle zle-line-finish widgets 0:_mw_line_finish ${hooks:#*:_mw_line_finish}
    else
        local name=_mw_finish_$((++_mw_wraps)) earlier=
        if (($+widgets[zle-line-finish])); then
            zle -A zle-line-finish ${name}_earlier
            earlier="zle ${name}_earlier"
        fi
        functions[$name]="_mw_line_finish; $earlier"
        zle -N zle-line-finish $name
    fi
    _mw_widget=$widgets[zle-line-finish]
}

_mw_install() {
    emulate -L zsh
    local stat
    read -r stat </proc/$$/stat
    local -a fields=(${=stat##*\) })
    _mw_flag=@TERMINALS@/$fields[4]
    zmodload zsh/zle zsh/parameter zsh/zleparameter zsh/zutil
    autoload -Uz add-zsh-hook
    add-zsh-hook preexec _mw_preexec
    add-zsh-hook precmd _mw_precmd
    _mw_hook
}

if [[ -o interactive ]]; then
    _mw_install
    if [[ -z "${functions[TRAPURG]-}" ]]; then TRAPURG() { _mw_urgent; }; fi
fi
