version: "2"

run:
  build-tags: [interop]
  allow-parallel-runners: true

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bidichk
    - copyloopvar
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gosec
    - intrange
    - makezero
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
      allow-unused: true
  exclusions:
    generated: strict
    rules:
      # Tests, the harness, examples and benchmarks start processes, read their own files and draw
      # seeded random numbers on purpose.
      - path: (_test\.go$|^(integration|examples|bench)/)
        linters: [gosec]
        text: "^G(115|204|301|302|304|306|404|702|703|706):"
      - path: (_test\.go$|^(integration|examples|bench)/)
        linters: [errcheck]
        text: "Close` is not checked"
      # The examples on pkg.go.dev defer a release as a short program would.
      - path: example_test\.go$
        linters: [errcheck]
        text: "(Unlock|Release)` is not checked"
      # Test helpers take t first, and rueidishook.Hook takes the client first.
      - path: (_test\.go$|^integration/)
        linters: [revive]
        text: "^context-as-argument:"

formatters:
  enable: [gofmt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
