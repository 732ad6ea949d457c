"""The command line. Each command imports its workflow when it runs, so that `--help` is fast."""
