PYTHON ?= python3
BIN := .venv/bin
VENV := .venv/.installed

.PHONY: serve test test-long test-image test-containers test-differential test-windows sweep audit fuzz lint format docs tools demo
.PHONY: benchmark benchmark-layouts benchmark-device-code benchmark-windows benchmark-scale benchmark-replicas benchmark-eviction soak

serve: $(VENV)  ## Serve on loopback from ./data
	@printf '\n: "First, in the shell of your build:"\nexport PATH="%s:$$PATH"\n\n' "$$PWD/$(BIN)"
	$(BIN)/cacheserver serve --data-dir data

# The tests start the programs hundreds of times, and some systems do not let Python keep its bytecode.
test: tools  ## Run the tests
	$(BIN)/python -m compileall -q cacheserver client testbed
	$(BIN)/pytest --numprocesses 4 --dist worksteal

test-long: tools  ## Run the server's and the wrapper's tests that take too long for CI
	$(BIN)/pytest -m slow tests/server tests/bucket tests/wrapper --ignore tests/wrapper/test_windows.py

test-image: tools  ## Build the image with buildah, install the GitHub action, and build through each (needs root)
	scripts/install-tools image
	$(BIN)/pytest -m slow tests/deploy --ignore tests/deploy/test_containers.py

test-containers: tools  ## Build in docker build, cibuildwheel's steps and rattler-build, and with HIP (needs root)
	scripts/install-tools image
	scripts/install-tools rattler-build
	$(BIN)/pytest -m slow tests/deploy/test_containers.py

fuzz: $(VENV)  ## Fuzz the parsers with atheris; FUZZ='--seconds 300 paths packs' chooses
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.fuzz $(FUZZ)

sweep: tools  ## Check the tables of options against gcc, clang, clang-cl and nvcc under strace; SWEEP=gcc chooses
	$(BIN)/python -m tests.compilers.sweep $(SWEEP)

audit: tools  ## Change every path that a plain compile touches, and look for stale hits (needs root); AUDIT=gcc chooses
	$(BIN)/python -m tests.compilers.audit $(AUDIT)

test-differential: tools  ## Compare cached compiles with the plain compilers' over long runs of edits, and the slower nvcc tests
	$(BIN)/pytest -m slow tests/compilers

test-windows: $(VENV)  ## Run the wrapper as a Windows program under Wine (installing Wine needs root)
	tests/windows/install
	$(BIN)/pytest -m slow tests/windows tests/wrapper/test_windows.py

lint: $(VENV)  ## Check style and types
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)  ## Format the code
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: $(VENV)  ## Regenerate the tables of settings and metrics
	$(BIN)/python scripts/generate_docs.py

tools: $(VENV)  ## Install ccache, sccache, MinIO, nvcc and the like into .tools
	scripts/install-tools conda

demo: $(VENV)  ## Build a small C++ and CUDA project cold, then warm
	$(BIN)/python -m benchmarks.demo

benchmark: tools  ## Measure builds and requests beside nginx and S3 (needs root, for the peers and a disk that stalls)
	scripts/install-tools peers
	$(BIN)/python -m benchmarks.speed

benchmark-layouts: tools  ## Print the hit rates of real projects on a second runner, in the layouts of CI jobs
	$(BIN)/python -m benchmarks.layouts

benchmark-device-code: tools  ## Measure nvcc misses that reuse device code, beside plain nvcc
	$(BIN)/python -m benchmarks.device_code

benchmark-windows: $(VENV)  ## Measure a hit and a miss under Wine beside ccache.exe, and count their processes and opens
	tests/windows/install
	$(BIN)/python -m benchmarks.windows

benchmark-scale: tools  ## Measure a 1 GiB entry, a million entries on disk and in a bucket, and a slow bucket
	scripts/install-tools peers
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.slow_bucket

benchmark-replicas: tools  ## Measure a new replica on ten million entries (40 minutes), and several replicas side by side
	scripts/install-tools peers
	$(BIN)/python -m benchmarks.new_replica --upkeep
	$(BIN)/python -m benchmarks.replicas

benchmark-eviction: $(VENV)  ## Compare the eviction policies, and measure them with a million entries
	$(BIN)/python -m benchmarks.eviction
	$(BIN)/python -m benchmarks.eviction_speed

soak: tools  ## Ten minutes of 1,000 connections, a small disk and a failing S3
	$(BIN)/python -m benchmarks.soak

$(VENV): pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
