# Shared by the scripts in this folder, which need only Python 3.11 or later: python3, or the one that $PYTHON names.

root=$(CDPATH='' cd -- "$(dirname -- "$0")/.." && pwd)
venv=$root/.venv

fail() {
    echo "$0: $1" >&2
    exit 1
}

make_venv() {
    python=${PYTHON:-python3}
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "this needs Python 3.11 or later: install it as python3, or name it in PYTHON"
    "$python" -m venv "$@" "$venv" ||
        fail "cannot make $venv: check that the folder is writable and, on Debian or Ubuntu, install python3-venv"
}

install_extra() {
    "$venv/bin/python" -m pip --version >/dev/null 2>&1 || make_venv
    "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".[$1]"
}

# use_venv EXTRA: make .venv if need be, install the package in it with that extra, and put it first on the PATH.
use_venv() {
    # An editable install names the checkout's path, so a moved checkout needs a new one, as changed requirements do.
    wanted=$(echo "$root" && cat "$root/pyproject.toml")
    receipt=$venv/installed-$1
    if [ ! -x "$venv/bin/python" ] || [ "$(cat "$receipt" 2>/dev/null)" != "$wanted" ]; then
        echo "Installing streampca[$1] into $venv" >&2
        (cd "$root" && install_extra "$1" >&2)
        printf '%s\n' "$wanted" >"$receipt"
    fi
    PATH=$venv/bin:$PATH
}

run_tests() {
    cd "$root"
    exec python -m pytest --numprocesses auto --maxprocesses 8 "$@"
}
