"""The records, enums and limits that the tool shares with the enclaves, under the names that the C++ gives them.

Each module's docstring names the C++ files that define its contents and explain each field.
test/tool/test_wire.py reads those files, and fails if either side changes alone."""
