version: "2"
linters:
  default: standard
  enable:
    - errorlint
    - misspell
    - revive
    - unconvert
  settings:
    errorlint:
      # io.EOF and bare errno values are compared with ==, as in the standard library.
      comparison: false
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: error-strings
        - name: indent-error-flow
        - name: receiver-naming
  exclusions:
    presets:
      - std-error-handling
formatters:
  enable:
    - gofmt
