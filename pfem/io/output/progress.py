"""Showing how far long work has come."""

import shutil
import sys
import time
from typing import Self

import click

_BAR_WIDTH = 20
_QUIET_SECONDS = 0.5  # shorter work needs no progress line
_LOG_SECONDS = 5  # between lines in a log, which keeps them all


def bar(done: int, total: int, what: str, seconds_each: float | None = None) -> str:
    text = f"[{'#' * (_BAR_WIDTH * done // total):-<{_BAR_WIDTH}}] {done:,}/{total:,} {what}"
    if seconds_each is None or done == total:
        return text
    left = seconds_each * (total - done)
    amount = f"{left:.0f} s" if left < 120 else f"{left / 60:.0f} min" if left < 7200 else f"{left / 3600:.1f} h"
    return f"{text}, about {amount} left"


def to_stderr(text: str) -> None:
    click.echo(text, err=True)


class ProgressLine:
    """The latest step of long work, on stderr: one changing line on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._started = time.monotonic()
        self._due = self._started + (_QUIET_SECONDS if self._is_terminal else _LOG_SECONDS)
        self._is_shown = False

    def __call__(self, text: str) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        line = f"[{now - self._started:.0f} s] {text}"
        if self._is_terminal:
            width = shutil.get_terminal_size().columns - 1
            click.echo("\r" + line[:width].ljust(width), err=True, nl=False)
        else:
            click.echo(line, err=True)
        self._due, self._is_shown = now + (0 if self._is_terminal else _LOG_SECONDS), self._is_terminal

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._clear()

    def say(self, text: str) -> None:
        """Print text that stays."""
        self._clear()
        to_stderr(text)

    def _clear(self) -> None:
        if self._is_shown:
            click.echo("\r" + " " * (shutil.get_terminal_size().columns - 1) + "\r", err=True, nl=False)
