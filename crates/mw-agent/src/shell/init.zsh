# Reads $__mw_init. That is written for zsh, where `path` and `fpath` are tied to PATH and FPATH.
# In the hidden shell they are plain variables, so they are kept in step before each of its commands.
__mw_tie() {
    [[ ${(j.:.)path} == "$__mw_path" ]] || PATH=${(j.:.)path}
    [[ ${(j.:.)fpath} == "$__mw_fpath" ]] || FPATH=${(j.:.)fpath}
    path=("${(@s.:.)PATH}") fpath=("${(@s.:.)FPATH}")
    __mw_path=${(j.:.)path} __mw_fpath=${(j.:.)fpath}
}
__mw_path= __mw_fpath=
trap __mw_tie DEBUG
. "$__mw_init"
trap - DEBUG
unfunction __mw_tie
unset path fpath
