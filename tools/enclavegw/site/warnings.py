"""Collects a site file's warnings: one for each subject, up to a limit."""

from enclavegw.site.table import Table

MAX_WARNINGS = 20


class Warnings:
    def __init__(self) -> None:
        self._given: dict[object, str] = {}

    def warn(self, about: object, table: Table, key: str, message: str) -> None:
        if about not in self._given and not self.full():
            self._given[about] = f"{table.place(key)}: {message}"

    def full(self) -> bool:
        return len(self._given) >= MAX_WARNINGS

    def texts(self) -> tuple[str, ...]:
        return tuple(self._given.values())
