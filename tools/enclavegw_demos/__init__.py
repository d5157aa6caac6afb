"""The demos, which `enclavegw demo` starts as a program. Each runs in network namespaces of its own."""
