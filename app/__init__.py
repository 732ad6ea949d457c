"""The application: it joins models to stacks, and exposes the results through entry points."""
