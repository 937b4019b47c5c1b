# The jobs of .ci/run, which sets WORK and VENV.
SHELL := .ci/job
.SHELLFLAGS = $@
.ONESHELL:

# They start in this order: the longest first, so that no core is idle at the end.
IN_THE_VENV := windows ray tests libraries sanitizers stress macos arm lint
JOBS := venv conda workflows $(IN_THE_VENV)
.PHONY: all $(JOBS)
all: $(JOBS)
$(IN_THE_VENV): venv

# The only job that installs into the environment, or builds the checkout's core.
venv:
	python3 -m venv "$$VENV"
	"$$VENV/bin/pip" install --quiet torch==2.13.0 flax ale-py opencv-python-headless pettingzoo \
	    torchrl torch_geometric sb3-contrib tensorboard ipykernel jupyter_client "$$(grep -om1 'ziglang==[0-9.]*' pyproject.toml)"
	EXTRAS=lint,torch,torchrl,jax,sb3,ray,hdf5,minari,robots,show ./scripts/test --version

# These three divide the whole suite between them.
tests:
	./scripts/test -q -m "not extras" --ignore tests/stress
stress:
	./scripts/test -q -m "not extras" tests/stress --stress 0.1
libraries:
	./scripts/test -q -m extras

ray:
	. scripts/common.sh
	apt_install iproute2
	./scripts/loopback-only ./scripts/test -q tests/integrations/cluster

sanitizers:
	./scripts/sanitize

windows macos:
	./scripts/check-ports $@

# Emulated, starting Python takes most of the time of the tests that are left out.
arm:
	./scripts/check-ports arm -m system -k "not (upgrade or test_sharing) or pools and fork and not forkserver"

conda:
	./scripts/check-conda -m system --ignore tests/stress

lint:
	PATH=$$VENV/bin:$$PATH
	ruff check .
	ruff format --check .
	mypy
	for system in darwin win32; do mypy --platform $$system --config-file .ci/mypy-ports.ini; done
	lint-imports --no-cache
	find shmreplay -name '*.[ch]' -exec clang-format --dry-run --Werror {} +

workflows:
	. scripts/common.sh
	conda_create "$$WORK/actionlint" actionlint
	"$$WORK/actionlint/bin/actionlint" .github/workflows/*.yml
