# Sourced from the project's root. `prepare [EXTRAS]` makes .venv, installs the package there and
# compiles its core, doing only what is out of date. PYTHON chooses the interpreter, VENV the folder.
VENV=${VENV:-.venv}
# The core needs the GIL. Unless asked for it, free-threaded Python warns as it turns it on.
export PYTHON_GIL=1

fail() {
    echo "shmreplay: $*" >&2
    exit 1
}

find_python() {
    for candidate in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python3.10}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            python=$candidate
            return
        fi
    done
    fail "Python 3.10 or later was not found. Install it, or set PYTHON to its path."
}

# Where the compiled core goes. Its name differs for free-threaded Python.
core_file() {
    "$VENV/bin/python" -c 'from sysconfig import get_config_var as get
print("shmreplay/_core" + (get("EXT_SUFFIX") if get("Py_GIL_DISABLED") else ".abi3.so"))'
}

prepare() {
    [ "$(uname -s)" = Linux ] || fail "it runs only on Linux."
    stamp=$VENV/installed-$(echo "${1:-core}" | tr , -)
    if [ -f "$stamp" ] && [ -f "$(core_file)" ] &&
        [ -z "$(find pyproject.toml setup.py shmreplay/csrc -newer "$stamp")" ]; then
        return
    fi
    compiler=${CC:-cc}
    command -v "${compiler%% *}" >/dev/null ||
        fail "no C compiler was found. Install one (Debian, Ubuntu: apt install build-essential), or set CC."
    if [ ! -x "$VENV/bin/pip" ]; then
        find_python
        "$python" -m venv "$VENV" >/dev/null ||
            fail "Python cannot make a virtual environment (Debian, Ubuntu: apt install python3-venv)."
    fi
    [ -f "$("$VENV/bin/python" -c 'import sysconfig; print(sysconfig.get_path("include"))')/Python.h" ] ||
        fail "Python's C headers were not found (Debian, Ubuntu: apt install python3-dev)."
    echo "Installing into $VENV and compiling the core..." >&2
    CC=$compiler "$VENV/bin/pip" install --editable ".${1:+[$1]}" >"$VENV/install.log" 2>&1 || {
        tail -n 40 "$VENV/install.log" >&2
        fail "the installation failed; $VENV/install.log has all of its output."
    }
    touch "$stamp"
}

# `copy_project FOLDER` copies what a build and the tests need, without any compiled core.
copy_project() {
    mkdir -p "$1"
    cp -r MANIFEST.in README.md pyproject.toml setup.py docs scripts shmreplay tests "$1"
    rm -f "$1"/shmreplay/_core.*.so
}
