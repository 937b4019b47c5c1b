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

# `copy_project FOLDER` copies what a build and the tests need. It leaves out what is compiled,
# which another script may be writing.
copy_project() {
    mkdir -p "$1"
    cp CHANGELOG.md CONTRIBUTING.md MANIFEST.in README.md pyproject.toml setup.py "$1"
    python3 -c 'import shutil, sys
compiled = shutil.ignore_patterns("__pycache__", "*.so")
for name in ("docs", "scripts", "shmreplay", "tests"):
    shutil.copytree(name, f"{sys.argv[1]}/{name}", ignore=compiled)' "$1"
}

# `apt_install PACKAGE...`, unless they are there. Several scripts may ask at once.
apt_install() {
    dpkg -s "$@" >/dev/null 2>&1 ||
        flock /var/lib/apt sh -c 'apt-get update -qq && apt-get install -qq -y --no-install-recommends "$@"' sh "$@" >/dev/null
}

# `conda_create FOLDER PACKAGE...` makes an environment from conda-forge.
conda_create() {
    command -v micromamba >/dev/null || fail "micromamba was not found. Install it."
    micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}
