version: "2"
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nolintlint, revive, unconvert, usestdlibvars]
  settings:
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
  exclusions:
    presets: [std-error-handling]
    rules:
      # The linter cannot follow package opaque's generic interface to the boxes that it opens.
      - linters: [unused]
        source: 'opaque\.Box\[|Box\[T|struct\{ (box|source|handle|compiled) \}|^\s*tokenizerParts$'
formatters:
  enable: [gofmt]
