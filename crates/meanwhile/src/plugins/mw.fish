# meanwhile for fish. In ~/.config/fish/config.fish: mw init fish | source
#
# fish runs no line that it cannot parse. So when a line that begins with ", " is entered, its text
# is put aside and the comma runs alone. It then writes the line back, on the screen and in history.

read -l stat </proc/$fish_pid/stat
set -g _mw_flag @TERMINALS@/(string split ' ' (string replace -r '.*\) ' '' -- $stat))[4]
set -g _mw_prompt
set -g _mw_last
set -g _mw_recent
set -g _mw_merged_at (date +%s)

function _mw_enter
    set -l line (commandline | string collect)
    if string match -q ', *' -- $line; and not commandline --paging-mode
        set -g _mw_prompt (string sub -s 3 -- $line | string collect)
        # The space keeps it out of history.
        commandline --replace ' ,'
    else if string match -q '*'\n', *' -- $line; and commandline --is-valid
        # A prompt that is pasted below a command must not run.
        commandline --replace -- (string replace -a \n', ' \n'# , ' -- $line | string collect)
    end
    # In vi mode, Enter also goes back to inserting.
    if contains -- "$fish_key_bindings" fish_vi_key_bindings fish_hybrid_key_bindings
        set -g fish_bind_mode insert
    end
    commandline --function execute
end

function _mw_return
    return $argv[1]
end

function _mw_write_back -a last_status line
    set -l prompt (_mw_return $last_status; fish_prompt)
    printf '\e[A\r\e[K%s%s%s\n' (string join '' (fish_mode_prompt 2>/dev/null) $prompt[-1] '') (set_color normal) $line
    builtin history delete --exact --case-sensitive ' ,'
    set -l session fish
    set -q fish_history; and set session $fish_history
    if test -n "$fish_private_mode" -o -z "$session"
        return
    else if string match -qv '3.*' $version
        builtin history append -- $line
    else
        builtin history save
        set -l entry (string replace -a '\\' '\\\\' -- $line | string join '\n')
        printf '- cmd: %s\n  when: %s\n' $entry (date +%s) >>$__fish_user_data_dir/{$session}_history
        # A merge does nothing in the same second as the last, or as the shell's start.
        test (date +%s) -gt $_mw_merged_at; or sleep 1
        # fish's clock can be a tick behind that of date, and it skips an entry from the future.
        sleep 0.02
        builtin history merge
        set -g _mw_merged_at (date +%s)
    end
end

function , --description 'Ask the agent'
    set -l last_status $status
    if set -q argv[1]
        echo 'mw: a prompt must be a line of its own, as you typed it, so this was not sent' >&2
        return 1
    end
    set -l prompt "$_mw_prompt"
    set -g _mw_prompt
    test -z "$prompt"; or _mw_write_back $last_status ", $prompt"
    set -lx MW_PROMPT ''
    set -lx MW_LAST_COMMAND "$_mw_last"
    set -lx MW_LAST_STATUS $last_status
    set -lx MW_RECENT_COMMANDS (string join \n -- $_mw_recent | string collect)
    # The kernel passes on no variable over 128 KiB, and a character has up to four bytes.
    if test (string length -- $prompt) -lt 32000
        set MW_PROMPT $prompt
        command mw ask
    else
        printf %s $prompt | command mw ask
    end
    return $last_status
end

function ,shell --description "Enter the agent's shell"
    command mw shell $argv
end

function ,jobs --description 'Watch the jobs'
    command mw ui $argv
end

function ,new --description 'Begin a new conversation'
    command mw new $argv
end

function ,mode --description 'Show or set the permission mode'
    command mw mode $argv
end

function ,model --description 'Show or switch the model'
    command mw model $argv
end

function ,compact --description 'Summarise the conversation now'
    command mw compact $argv
end

# Completes @path in a prompt.
function _mw_mention
    set -l word (commandline --current-token --cut-at-cursor)
    string match -q '@*' -- $word; or return
    set -l begun (string sub -s 2 -- $word | string unescape)
    for path in "$begun"*
        test -d $path; and echo @$path/; or echo @$path
    end
end
complete --command , --arguments '(_mw_mention)'

function _mw_preexec --on-event fish_preexec
    set -e _mw_is_at_prompt
    switch $argv[1]
        case ',*' ' ,'
        case ' *'
            # A leading space asks for privacy.
            set -g _mw_last
        case '*'
            set -g _mw_last (string sub -l 1000 -- $argv[1] | string collect)
            set -ga _mw_recent $_mw_last
            set -q _mw_recent[11]; and set -e _mw_recent[1]
    end
end

function _mw_precmd --on-event fish_prompt
    test ! -e $_mw_flag; or command mw bulletins
    set -g _mw_is_at_prompt
end

# The daemon sends SIGURG when a line should not wait for the next prompt.
function _mw_urgent --on-signal URG
    set -q _mw_is_at_prompt; and test -e $_mw_flag; or return
    # A repaint goes up to where fish believes the prompt to begin, so leave that much room below the lines.
    set -l rows (fish_prompt)
    set -l typed (commandline --cut-at-cursor)
    set -q rows[1]; or set rows ''
    set rows[-1] "$rows[-1]$typed[1]"
    set -e typed[1]
    set -l above -1
    for row in $rows $typed
        set above (math $above + 1 + "floor($(string length --visible -- $row) / $COLUMNS)")
    end
    printf '\r%s\e[J' (string repeat --count $above \e\[A)
    command mw bulletins </dev/null
    string repeat --no-newline --count $above \n
    commandline --function repaint
end

if status is-interactive
    for mode in default insert
        if string match -q '3.*' $version
            bind --mode $mode \r _mw_enter
            bind --mode $mode \n _mw_enter
        else
            bind --mode $mode enter _mw_enter
            bind --mode $mode ctrl-j _mw_enter
        end
    end
end
