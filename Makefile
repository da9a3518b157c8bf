PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' operator/gpuquota/__init__.py)
IMAGE ?= gpuquota:$(VERSION)
DIST ?= dist

# The first that answers: a docker command may be there without its engine.
BUILDER ?= $(shell for each in docker podman buildah; do $$each info >/dev/null 2>&1 && echo $$each && break; done)
builder = $(or $(BUILDER),$(error no Docker, Podman or Buildah answers here: install one, or start Docker))

.PHONY: demo version dist test image base-image test-image test-kind lint generate lock bench

demo: $(READY)
	@$(BIN)/gpuquota demo $(SCENES) $(if $(KEEP),--keep)

# End-to-end tests often wait, so more workers than cores pay off. They go first, so that no long one is left
# for the end. They start Python hundreds of times, which may be told not to keep its bytecode.
test: $(READY)
	$(BIN)/python -m compileall -q operator
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

# In a chroot, Buildah needs no container runtime.
image:
	$(builder) build $(if $(filter buildah,$(builder)),--isolation chroot) --tag $(IMAGE) .

base-image:
	tools/base-image.sh

test-image: $(READY) image
	GPUQUOTA_BUILDER=$(builder) GPUQUOTA_IMAGE=$(IMAGE) $(BIN)/pytest -s tests/e2e/test_image.py $(ARGS)

# Needs Docker and kind. The operator runs from the image, on the host's network.
test-kind: BUILDER = docker
test-kind: $(READY) image
	GPUQUOTA_KIND_IMAGE=$(IMAGE) $(BIN)/pytest tests/e2e $(ARGS)

version:
	@echo $(VERSION)

# What a release publishes beside the image. The chart and the manifests name IMAGE. Needs Helm.
dist: $(READY)
	$(BIN)/pip wheel --quiet --no-deps --no-build-isolation --wheel-dir $(DIST) .
	$(BIN)/gpuquota manifests --image $(IMAGE) > $(DIST)/gpuquota.yaml
	cp -R charts/gpuquota $(DIST)/chart
	sed 's|^  repository: .*|  repository: $(IMAGE:%:$(VERSION)=%)|' charts/gpuquota/values.yaml > $(DIST)/chart/values.yaml
	helm package --destination $(DIST) $(DIST)/chart
	rm -r $(DIST)/chart

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

generate: $(READY)
	$(BIN)/python -m tools.generate

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

# Needs uv. The lock files name versions only, so they work with any index.
# requirements.lock is the image's, and leaves out what only the sandbox and `gpuquota layout` need.
LOCK := uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate pyproject.toml
lock:
	$(LOCK) --extra dev -o requirements-dev.lock
	$(LOCK) --constraint requirements-dev.lock -o requirements.lock \
		$(addprefix --no-emit-package ,py-rattler cryptography cffi pycparser highspy numpy)

$(READY): pyproject.toml requirements-dev.lock
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gpuquota needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements-dev.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	@touch $@
