"""Prints the code with which a shell completes enclavegw's commands and options."""

import argparse

import argcomplete

from enclavegw.commands import options


def register(commands: options.Commands) -> None:
    parser = options.add_command(commands, "completion", run, "print code for shell completion", __doc__)
    parser.add_argument("shell", choices=("bash", "zsh", "fish"))


def run(arguments: argparse.Namespace) -> None:
    shell = arguments.shell
    if shell == "zsh":  # older releases of argcomplete know it only as a kind of bash
        print("autoload -U bashcompinit && bashcompinit")
    print(argcomplete.shellcode(["enclavegw"], shell="bash" if shell == "zsh" else shell))
