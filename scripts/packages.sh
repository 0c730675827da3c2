# shellcheck shell=bash
# Sourced by the other scripts, to get the system packages that they need.

# need PROGRAM:PACKAGE... makes sure of each program or absolute path, by its Debian package.
need() {
    local pair missing=()
    for pair in "$@"; do
        [[ $pair == /* && -e ${pair%%:*} ]] || command -v "${pair%%:*}" >/dev/null || missing+=("${pair#*:}")
    done
    [[ ${#missing[@]} == 0 ]] || install_packages "${missing[@]}"
}

install_packages() {
    if [[ $EUID != 0 ]] || ! command -v apt-get >/dev/null; then
        echo "Please install these packages (as Debian names them) and try again: $*" >&2
        exit 1
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}

# Installs what scripts/package.json lists into target/test-tools.
need_npm_packages() {
    local tools=target/test-tools
    cmp -s scripts/package.json $tools/node_modules/package.installed && return
    install -Dm 644 -t $tools scripts/package.json
    npm install --prefix $tools --ignore-scripts --no-audit --no-fund --loglevel error
    cp scripts/package.json $tools/node_modules/package.installed
}
