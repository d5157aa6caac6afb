"""The site file, the one file that people write, and what it names. docs/site-file.md describes it."""
