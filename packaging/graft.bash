# shellcheck shell=bash
# Completion for graft. The words come from its own help, so they cannot fall behind.
_graft() {
    local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} words=
    if ((COMP_CWORD == 1)); then
        words=$("$1" --help | awk '/^  /{print $1}')
    elif [[ $previous == --device ]]; then
        words="auto $("$1" devices 2>/dev/null | awk -F: '/^[^ ]+: priority/{print $1}')"
    elif [[ $previous == --case ]]; then
        words=$("$1" conform --list)
    elif [[ $current == -* ]]; then
        words=$("$1" "${COMP_WORDS[1]}" --help 2>/dev/null | awk '/^  --/{print $1}')
    fi
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _graft graft
