PYTHON ?= python3
BIN := .venv/bin
DOCKER := $(CURDIR)/.test_cache/docker
# Wine takes a second to start a process, so it gets the tests that bear on the platform.
UNDER_WINE := tests/test_platforms.py tests/test_releases.py \
	tests/test_faults.py::test_no_process_outlives_us_not_even_an_orphan \
	tests/test_faults.py::test_resume_reaches_the_same_answer_without_rebuilding \
	tests/test_faults.py::test_two_jobs_share_a_cache_and_take_turns \
	tests/test_bisect.py::test_the_culprit_is_confirmed_and_proved_and_the_checkout_is_untouched
QUICK := $(patsubst %,tests/test_%.py,answers configurations diagnose inputs logs look_alike mishaps models \
	platforms probes readiness releases run scenarios servers sides wording)
ROOTLESS := not (engine or namespace or user)
ORDINARY := -m "$(ROOTLESS) and not (slow or real or alone)" --dist worksteal
ALONE := $(patsubst %,.bench/%.txt,overhead load scale cluster layer front_door large_model answers healthy)
UNTIMED := $(patsubst %,.bench/%.txt,compatibility chaos)
SIMULATED := $(patsubst %,.bench/%.txt,accuracy suspects worlds frugal years minimiser constants)
export OPENBLAS_NUM_THREADS := 1
unexport PYTHONDONTWRITEBYTECODE  # tests start the program hundreds of times

.PHONY: demo test test-quick test-real test-user test-cluster test-containers test-windows test-install lint \
	bench bench-untimed bench-simulated gpu-check gpu-kit schemas

demo: .venv/has-package
	$(BIN)/regbisect run --server ollama --from conda --versions 0.9.0,0.9.6 --model synthetic

test: .venv/has-dev
	$(BIN)/pytest $(ORDINARY) --numprocesses 3

test-quick: .venv/has-dev
	$(BIN)/pytest $(ORDINARY) --numprocesses 2 $(QUICK)

# Real servers, whose threads spin when they share a core, and deadlines have the machine to themselves.
test-real: .venv/has-dev
	$(BIN)/pytest -m "$(ROOTLESS) and slow and not (real or alone)" --dist worksteal --numprocesses 4
	$(BIN)/pytest -m "real or alone"

# Needs root, to become another user, and Debian's acl.
test-user: .venv/has-dev
	$(BIN)/pytest -m user

# Needs root.
test-cluster: .venv/has-dev
	tests/support/in-namespace $(BIN)/pytest -m namespace

# Needs root and Debian's podman, crun and docker-registry. Nothing can be downloaded beside an engine.
test-containers: export REGBISECT_TEST_CACHE ?= $(CURDIR)/.test_cache
test-containers: .venv/has-dev .test_cache/docker/unpacked
	REGBISECT_CACHE=$$REGBISECT_TEST_CACHE $(BIN)/python -m tests.support.conda 0.9.0 0.9.6
	tests/support/with-engine podman $(BIN)/pytest -m engine
	PATH="$(DOCKER)/usr/bin:$(DOCKER)/usr/sbin:$$PATH" tests/support/with-engine docker $(BIN)/pytest -m engine

# Unpacked and not installed, so that no service starts.
.test_cache/docker/unpacked:
	rm -rf $(DOCKER) && mkdir -p $(DOCKER)
	cd $(DOCKER) && apt-get download -qq docker.io containerd
	cd $(DOCKER) && for package in *.deb; do dpkg -x $$package . && rm $$package || exit; done
	touch $@

# Needs root and Debian's wine, wine64 and binutils.
test-windows: .test_cache/windows/installed
	tests/support/with-wine .test_cache/windows -m pytest -p no:cacheprovider -m "not posix" $(UNDER_WINE)

.test_cache/windows/installed: .venv/has-dev tests/support/wine/install.py
	$(BIN)/python tests/support/wine/install.py $(@D)
	touch $@

test-install:
	PYTHON=$(PYTHON) tests/support/try-install

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	for system in linux darwin win32; do $(BIN)/mypy --platform $$system || exit; done
	$(BIN)/lint-imports

# Timings and real servers have the machine to themselves. The simulations are seeded, so they can share it.
bench: .venv/has-dev .venv/has-bench .venv/has-otava
	$(MAKE) $(ALONE)
	$(MAKE) --jobs 2 bench-untimed bench-simulated
	@tail -n +1 $(ALONE) $(UNTIMED) $(SIMULATED)

bench-untimed:
	$(MAKE) --jobs 1 $(UNTIMED)

bench-simulated:
	nice -n 19 $(MAKE) --jobs 1 $(SIMULATED)

.bench/%.txt: $(shell git ls-files src benchmarks tests/support)
	@mkdir -p $(@D)
	$(BIN)/python -m benchmarks.$* > $@.part
	@mv $@.part $@

# With a kit that was packed elsewhere, this needs no network.
gpu-check:
	test -e gpu-kit/__main__.py || $(MAKE) gpu-kit
	PYTHONPATH="$(CURDIR)/src:$(CURDIR)" $(PYTHON) gpu-kit

gpu-kit: FOR_PYTHON ?= $(shell $(PYTHON) -c 'import sys; print(*sys.version_info[:2], sep=".")')
gpu-kit: .venv/has-package
	rm -rf gpu-kit
	$(BIN)/python -m benchmarks.gpu_check.pack gpu-kit $(FOR_PYTHON)

schemas: .venv/has-package
	$(BIN)/regbisect scenarios --schema > scenarios/schema.json
	$(BIN)/python -c "from regbisect.report.render.exports import *; print(json_schema(), end='')" > docs/result.schema.json

.venv/has-package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/has-dev .venv/has-bench: .venv/has-%: .venv/has-package
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

# Its pins would downgrade ours, and its analysis needs none of its clients.
.venv/has-otava: .venv/has-package
	$(BIN)/pip install --quiet --no-deps apache-otava==0.8.0
	touch $@
