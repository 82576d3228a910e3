version: "2"

run:
  build-tags: [slow, crashpoints, cgroup2]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - exhaustive
    - forbidigo
    - misspell
    - nolintlint
    - unconvert
    - usestdlibvars
  settings:
    depguard:
      rules:
        everywhere:
          list-mode: lax
          allow:
            - github.com/hashicorp/nomad/api
          deny:
            - pkg: github.com/hashicorp/nomad
              desc: only its api module has an open-source licence
            - pkg: log$
              desc: logging is go-hclog
            - pkg: github.com/pkg/errors
              desc: the standard library wraps errors
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      forbid:
        - pattern: ^time\.Sleep$
          msg: a test waits on a condition
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        path-except: _test\.go

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
