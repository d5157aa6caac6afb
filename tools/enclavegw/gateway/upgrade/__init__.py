"""A new build takes over from a running one. docs/upgrading.md gives the steps."""
