PYTHON ?= python3
PORT ?= 8080
BIN := .venv/bin
# The tests start hundreds of processes, and each would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo docs lint test test-clients test-cuda-image test-deploy test-faults test-install test-old-runtime test-slow
.PHONY: bench bench-accuracy bench-encoder bench-gpu bench-grpc bench-monotone bench-overheads bench-pictures
.PHONY: bench-protocols bench-rows bench-scaling bench-serving bench-training

demo: .venv/with-images
	$(BIN)/polylogit demo --port $(PORT)

test: lint
	$(BIN)/pytest -n 2 --dist loadfile -m 'not slow'

# Clusters, servers under load, a browser, large data and installed copies, which would take `make test` past five minutes.
test-slow: .venv/with-dev
	$(BIN)/pytest -n 2 --dist loadfile -m slow

# These time health checks, so they run one at a time.
test-faults: .venv/with-dev
	$(BIN)/pytest tests/faults

# This asks the package index which wheels there are.
test-install: .venv/with-dev
	$(BIN)/pytest tests/install

# Other projects' clients pin other versions of our dependencies, so they get their own environment.
# Triton's gRPC client and KServe declare the same messages, so one process cannot import both.
CLIENT_TESTS := SERVER_PYTHON=$(BIN)/python .venv-clients/bin/pytest --confcutdir=tests/clients
test-clients: .venv/with-grpc .venv-clients/installed
	$(CLIENT_TESTS) tests/clients --ignore=tests/clients/test_triton_grpc.py
	$(CLIENT_TESTS) tests/clients/test_triton_grpc.py

# Exported graphs in the oldest onnxruntime that has opset 20. It has wheels for Python 3.11 and 3.12 only.
test-old-runtime: .venv/with-dev .venv-old-runtime/installed
	OLD_RUNTIME_PYTHON=.venv-old-runtime/bin/python $(BIN)/pytest tests/model/exporting -k old_onnxruntime

.venv-old-runtime/installed:
	$(PYTHON) -m venv .venv-old-runtime
	.venv-old-runtime/bin/pip install --quiet onnxruntime==1.17.0 numpy==1.26.4
	touch $@

.venv-clients/installed: tests/clients/requirements.txt
.venv-mlserver/installed: benchmarks/peers/mlserver-requirements.txt
.venv-clients/installed .venv-mlserver/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

# These build images and run containers, on a Docker Engine.
test-deploy: .venv/with-dev
	$(BIN)/pytest tests/deploy --ignore=tests/deploy/test_cuda_image.py

test-cuda-image: .venv/with-dev
	$(BIN)/pytest tests/deploy/test_cuda_image.py

# The reference of the commands and of the Python API, from the code.
docs: .venv/with-dev
	$(BIN)/python docs/generate.py

lint: .venv/with-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy docs/generate.py
	$(BIN)/lint-imports

# Benchmarks need the machine to themselves, so they never run side by side.
.NOTPARALLEL:
# A part that misses a target does not keep the others from running.
bench:
	$(MAKE) --keep-going bench-accuracy bench-encoder bench-grpc bench-monotone bench-overheads bench-pictures bench-protocols bench-rows bench-scaling bench-serving bench-training

# WORKLOADS='churn growth' runs only those.
bench-accuracy: .venv/with-dev .venv/with-bench
	$(BIN)/python -m benchmarks.accuracy $(WORKLOADS)

bench-monotone: .venv/with-dev .venv/with-bench
	$(BIN)/python -m benchmarks.monotone

bench-serving: .venv/with-dev .venv/with-bench
	$(BIN)/python -m benchmarks.serving --rounds 5 --seconds 1

# WORKLOADS='record file' runs only those.
bench-rows: .venv/with-dev .venv/with-bench
	$(BIN)/python -m benchmarks.real_rows --rounds 5 --seconds 2 $(WORKLOADS)

# This downloads an encoder. WORKLOADS='text health' runs only those.
bench-encoder: .venv/with-dev .venv/with-bench
	$(BIN)/python -m benchmarks.encoder --rounds 3 --seconds 3 $(WORKLOADS)

# This downloads an encoder. WORKLOADS='folder digits' runs only those.
bench-pictures: .venv/with-dev .venv/with-bench
	$(BIN)/python -m benchmarks.pictures --rounds 5 --seconds 2 $(WORKLOADS)

# WORKLOADS='tall text' runs only those.
bench-training: .venv/with-dev
	$(BIN)/python -m benchmarks.training $(WORKLOADS)

# WORKLOADS=parquet trains on 20,000,000 rows, which takes minutes and 9 GB of disk.
bench-scaling: .venv/with-dev .venv/with-bench
	$(BIN)/python -m benchmarks.scaling $(WORKLOADS)

# WORKLOADS=shadow runs only that.
bench-overheads: .venv/with-dev .venv/with-bench
	$(BIN)/python -m benchmarks.overheads --rounds 9 --seconds 1 $(WORKLOADS)

bench-protocols: .venv/with-dev
	$(BIN)/python -m benchmarks.protocols

bench-grpc: .venv/with-dev .venv-mlserver/installed
	MLSERVER_PYTHON=.venv-mlserver/bin/python $(BIN)/python -m benchmarks.by_grpc --rounds 5 --seconds 2

bench-gpu: .venv/with-dev
	$(BIN)/python -m benchmarks.gpu

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "polylogit needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# .venv/with-NAME records that the extra NAME is installed.
.venv/with-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
