import sys


def main() -> int:
    try:
        from enclavegw import cli
    except KeyboardInterrupt:
        return 130
    except ImportError as error:
        print(f"enclavegw: the Python package {error.name} is missing; see docs/installing.md", file=sys.stderr)
        return 1
    return cli.main()


if __name__ == "__main__":
    sys.exit(main())
