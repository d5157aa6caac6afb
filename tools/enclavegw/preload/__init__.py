"""The manifests of unmodified programs, which run with the preloaded library."""
