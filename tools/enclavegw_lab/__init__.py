"""Network namespaces, and the programs that run in them, for the demos and the tests. The product never imports
this package."""
