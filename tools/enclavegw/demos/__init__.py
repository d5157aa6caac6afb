"""The demos, and the stage that they and the tests play on. All of it runs in network namespaces of its own."""
