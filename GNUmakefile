SHELL := /bin/bash

GO_VERSION := 1.26.8
LINTER_VERSION := 2.12.2
BUF_VERSION := 1.66.0
SEAWEEDFS_VERSION := 4.18
# The Python package is tested with recent versions, and with the oldest that its pyproject.toml allows.
PYTHON_RECENT := 3.14 httpx==0.28.1 websockets==16.0 mypy==1.20.0
PYTHON_OLDEST := 3.11 httpx==0.27.0 websockets==15.0
PYTHON_TOOLS := pytest==9.1.1 hatchling==1.32.4
NOMAD_VERSIONS ?= 1.6.3 1.9.7 1.11.3
SOAK ?= 15m
# The latest release, whose stored data and clients must keep working.
RELEASE := 8899149
APIDIFF := golang.org/x/exp/cmd/apidiff@v0.0.0-20261121134650-e1094eeca1b5

PREFIX ?= /usr/local
PLUGIN_DIR ?= $(PREFIX)/lib/nomad/plugins
DIST ?= dist
ARCHITECTURES ?= amd64 arm64
VERSION ?= $(shell sed -n 's/.*Number = "\(.*\)"/\1/p' shared/version/version.go)

# Tools that the machine lacks are installed here, without root.
TOOLS := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/nereus
LINTER := $(TOOLS)/golangci-lint-$(LINTER_VERSION)
BUF := $(TOOLS)/buf-$(BUF_VERSION)
SEAWEEDFS := $(TOOLS)/seaweedfs-$(SEAWEEDFS_VERSION)
export PATH := $(TOOLS)/go/bin:$(PATH)
export GOTOOLCHAIN := auto

COMMIT := $(shell git rev-parse --short HEAD 2>/dev/null || echo unknown)
BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false
STAMP := -ldflags '-s -w -X nereus/shared/version.Number=$(VERSION) -X nereus/shared/version.Commit=$(COMMIT)'

# One package at a time, since each starts clusters. Tests of one package mostly wait, so several run at once.
E2E := go test -count=1 -p 1 -parallel 4

.PHONY: build generate driver coordinator crashpoints stand-ins demo-program demo dev lint lint-scripts test test-unit test-e2e test-faults test-versions soak bench \
	install dist test-install go cluster-packages test-packages clean

build: driver coordinator

# The driver embeds the supervisor, so the order matters.
driver: go
	$(BUILD) -ldflags '-s -w' -o driver/internal/payload/bin/supervisor ./driver/supervisor
	$(BUILD) $(STAMP) -o bin/nomad-driver-nereus ./driver/cmd/nomad-driver-nereus

coordinator: go
	$(BUILD) $(STAMP) -o bin/nereus ./coordinator/cmd/nereus

# The code for Nomad's plugin protocol, which is committed.
generate: go
	@e2e/scripts/tool buf $(BUF_VERSION) $(BUF)
	PATH="$(BUF)/bin:$$PATH" go generate ./driver/internal/nomadproto

# A coordinator for fault tests, which kills itself at the point named in NEREUS_CRASH_AT.
crashpoints: go
	$(BUILD) $(STAMP) -tags crashpoints -o .cache/nereus-crashpoints ./coordinator/cmd/nereus

demo-program: go
	$(BUILD) -o .cache/demo ./e2e/cmd/demo

# For the recovery tests: a driver to upgrade to, and a supervisor that breaks the protocol.
stand-ins: driver
	$(BUILD) -ldflags '-s -w -X nereus/shared/version.Number=99.0.0' -o .cache/next-driver ./driver/cmd/nomad-driver-nereus
	$(BUILD) -o .cache/hostile-supervisor ./e2e/recovery/standin

demo dev: cluster-packages build demo-program
	@e2e/scripts/packages curl:curl
	@exec .cache/demo $(if $(filter dev,$@),-dev)

lint: go lint-scripts
	@e2e/scripts/packages shellcheck:shellcheck
	@e2e/scripts/tool golangci-lint $(LINTER_VERSION) $(LINTER)
	@unformatted=$$(gofmt -l coordinator driver e2e packaging shared); [ -z "$$unformatted" ] || { echo "gofmt would change:" $$unformatted; exit 1; }
	go vet ./...
	$(LINTER)/bin/golangci-lint run --allow-serial-runners ./...
	shellcheck $$(grep -rlE '^#!/(usr/)?bin/(env )?(ba)?sh' --exclude-dir={.git,.cache,bin,dist} --exclude='*.go' --exclude='*.md' .)

lint-scripts: python
	e2e/scripts/lint-scripts $(TOOLS)/npm

test: test-unit test-e2e

test-unit: test-packages build
	go test -race $$(go list ./... | grep -v -e /e2e/ -e /simulation)
	go test ./coordinator/internal/simulation # each run has one goroutine, so the race detector would only slow it

test-e2e: test-packages build
	$(E2E) -timeout 20m ./e2e/...

# With the fault tests that are too slow for `make test`, and the grading of Java.
test-faults: test-packages build
	$(E2E) -timeout 60m -tags slow ./e2e/jobs ./e2e/faults ./e2e/grading $(wildcard ./e2e/recovery)

# Nomad 1.6 refuses a second coordinator, which is tested in place of the tests of several.
test-versions: test-packages build
	for version in $(NOMAD_VERSIONS); do \
		echo "==> Nomad $$version"; \
		NEREUS_NOMAD_VERSION=$$version $(E2E) -timeout 30m $$([[ $$version != 1.6.* ]] || echo -skip Several) ./e2e/faults ./e2e/api || exit; \
	done

# The whole product, and the driver's tests of the kernel, in Debian 13 machines. RUN=pattern selects tests.
.PHONY: test-cgroup2 machine-files
test-cgroup2: cluster-packages build
	go test -count=1 -timeout 2h -tags cgroup2 -v -run '$(RUN)' ./e2e/cgroup2

# What goes into those machines: this checkout's packages, those of a later version, and the driver's tests.
machine-files: driver
	@e2e/scripts/packages qemu-system-x86_64:qemu-system-x86
	rm -rf .cache/machine
	$(MAKE) dist ARCHITECTURES=amd64 DIST=.cache/machine/packages
	$(MAKE) dist ARCHITECTURES=amd64 DIST=.cache/machine/next VERSION=99.0.0
	CGO_ENABLED=0 GOARCH=amd64 go test -c -tags cgroup2 -o .cache/machine/kernel.test ./driver/internal/node

soak: cluster-packages build
	$(E2E) -timeout 0 -tags slow -v -run '^TestSoak$$' ./e2e/soak -duration $(SOAK) $(if $(SEED),-seed $(SEED))

install: build
	packaging/notices bin/nereus >bin/nereus.notices.txt
	packaging/notices bin/nomad-driver-nereus driver/internal/payload/bin/supervisor >bin/nomad-driver-nereus.notices.txt
	DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' PLUGIN_DIR='$(PLUGIN_DIR)' packaging/install bin

# Static archives and Debian packages, with their checksums, in DIST.
dist: go
	BUILD='$(BUILD)' VERSION='$(VERSION)' COMMIT='$(COMMIT)' packaging/dist '$(DIST)' $(ARCHITECTURES)

# Installs from an archive and from a clone, upgrades the driver under running runners, and reloads the unit under systemd.
test-install: test-packages build
	@e2e/scripts/packages /lib/systemd/systemd:systemd
	$(E2E) -timeout 40m -tags slow ./e2e/cli -run '^TestInstall'

# Starts the release, upgrades it to this checkout, and compares the interfaces of the two.
.PHONY: test-upgrade release
test-upgrade: test-packages build release
	$(E2E) -timeout 20m -tags slow ./e2e/upgrade

# The release's source and programs, in .cache/release. Its version differs from any checkout's, so that a test can tell which one runs.
release: .cache/release-$(RELEASE)/bin/nereus .cache/apidiff
	ln -sfn release-$(RELEASE) .cache/release

.cache/release-$(RELEASE)/bin/nereus: | go
	mkdir -p .cache/release-$(RELEASE)
	git archive $(RELEASE) | tar -x -C .cache/release-$(RELEASE)
	$(MAKE) -C .cache/release-$(RELEASE) build VERSION=0.0.0-release COMMIT=$(RELEASE)

.cache/apidiff: | go
	GOBIN=$(CURDIR)/.cache go install $(APIDIFF)

# ROWS=true,echo selects rows.
bench: cluster-packages build
	@e2e/scripts/packages zstd:zstd
	$(BUILD) -o .cache/bench ./e2e/bench
	@exec .cache/bench $(if $(ROWS),-rows $(ROWS))

# The coordinator's peak memory under large requests, against its budget.
.PHONY: bench-memory
bench-memory: cluster-packages build
	$(E2E) -timeout 30m -tags slow -v -run '^TestMemoryFollowsTheJob$$' ./e2e/api

go:
	@e2e/scripts/tool go $(GO_VERSION) $(TOOLS)/go

cluster-packages:
	@e2e/scripts/packages dockerd:docker.io debootstrap:debootstrap ip:iproute2 nft:nftables iptables:iptables \
		crun:crun mkfs.ext4:e2fsprogs /usr/share/keyrings/debian-archive-keyring.gpg:debian-archive-keyring
	@e2e/scripts/packages docker:docker-cli # a package of its own since Debian 13

.PHONY: haproxy
haproxy:
	@e2e/scripts/packages haproxy:haproxy

.PHONY: prometheus
prometheus:
	@e2e/scripts/packages --no-service prometheus:prometheus
	@e2e/scripts/packages promtool:promtool # where it is a package of its own

# The S3 service of the store's tests.
.PHONY: seaweedfs
seaweedfs:
	@e2e/scripts/tool seaweedfs $(SEAWEEDFS_VERSION) $(SEAWEEDFS)
	@mkdir -p .cache && ln -sfn $(SEAWEEDFS)/bin/weed .cache/weed

.PHONY: python oldest-python
python:
	@e2e/scripts/python $(TOOLS)/python $(PYTHON_RECENT) $(PYTHON_TOOLS)
	@mkdir -p .cache && ln -sfn $(TOOLS)/python .cache/python

oldest-python:
	@e2e/scripts/python $(TOOLS)/oldest-python $(PYTHON_OLDEST) $(PYTHON_TOOLS)
	@mkdir -p .cache && ln -sfn $(TOOLS)/oldest-python .cache/oldest-python

test-packages: cluster-packages haproxy prometheus
	@e2e/scripts/packages gcc:gcc /usr/include/stdio.h:libc6-dev ps:procps curl:curl jq:jq git:git python3:python3 runsc:runsc docker-registry:docker-registry \
		chromium:chromium /usr/lib/cni/bridge:containernetworking-plugins

clean:
	rm -rf bin dist .cache driver/internal/payload/bin/supervisor
