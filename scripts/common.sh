# Sourced by the other scripts, from the project's root.

fail() {
    echo "shmreplay: $*" >&2
    exit 1
}

# `run COMMAND...` becomes run.py, in the first Python that is new enough. PYTHON chooses one.
run() {
    for python in ${PYTHON:-python3 python3.14 python3.13 python3.12 python3.11 python3.10}; do
        if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
            exec "$python" scripts/run.py "$@"
        fi
    done
    fail "Python 3.10 or later was not found. Install it, or set PYTHON to its path."
}

# `copy_project FOLDER` copies what a build and the tests need, without any compiled core.
copy_project() {
    mkdir -p "$1"
    cp -r MANIFEST.in README.md pyproject.toml setup.py docs scripts shmreplay tests "$1"
    rm -f "$1"/shmreplay/_core.*.so
}
