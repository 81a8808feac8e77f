version: "2"
run:
  build-tags: [lab, soak]
  allow-serial-runners: true
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, misspell, nolintlint, revive, testifylint, unconvert, usetesting]
  settings:
    revive:
      rules:
        - name: exported
          arguments: [disableStutteringCheck]
        - name: package-comments
        - name: error-strings
        - name: indent-error-flow
    testifylint:
      disable: [require-error, float-compare]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
