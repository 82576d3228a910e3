COMMIT := $(shell git rev-parse --short HEAD 2>/dev/null || echo unknown)
BUILD := CGO_ENABLED=0 go build -trimpath -buildvcs=false
STAMP := -ldflags '-s -w -X nereus/shared/version.Commit=$(COMMIT)'

.PHONY: build driver coordinator crashpoints

build: $(if $(wildcard driver/cmd/nomad-driver-nereus),driver) $(if $(wildcard coordinator/cmd/nereus),coordinator)

# The driver embeds the supervisor, so the order matters.
driver:
	$(if $(wildcard driver/supervisor/main.go),$(BUILD) -ldflags '-s -w' -o driver/internal/payload/bin/supervisor ./driver/supervisor)
	$(BUILD) $(STAMP) -o bin/nomad-driver-nereus ./driver/cmd/nomad-driver-nereus

coordinator:
	$(BUILD) $(STAMP) -o bin/nereus ./coordinator/cmd/nereus

# A coordinator for fault tests, which kills itself at the point named in NEREUS_CRASH_AT.
crashpoints:
	$(BUILD) $(STAMP) -tags crashpoints -o .cache/nereus-crashpoints ./coordinator/cmd/nereus
