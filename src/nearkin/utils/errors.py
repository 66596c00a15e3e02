"""The errors that a user can cause, as opposed to faults in nearkin."""

import importlib
import sys
import warnings
from types import ModuleType


class InputError(ValueError):
    """Data, a parameter or a file cannot be used. The message names the cause.

    Examples
    --------
    >>> import nearkin
    >>> try:
    ...     nearkin.KNNRegressor(text="title").fit([[0], [1]], [0, 1])
    ... except nearkin.InputError as error:
    ...     print(error)
    `text` names 'title', which is not a column of the table.
    """


class ModelFileError(InputError):
    """A file given to `load` is damaged, is not nearkin's, or comes from a newer release.

    It is an `InputError`, and so a `ValueError`.

    Examples
    --------
    >>> import nearkin
    >>> try:
    ...     nearkin.load(nearkin.__file__)
    ... except nearkin.ModelFileError:
    ...     print("That is no model.")
    That is no model.
    """


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Give a warning that points at the line of the program that called nearkin."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("nearkin."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs nearkin's '{extra}' extra. "
            f'Install nearkin again with it, as in a clone: pip install ".[{extra}]"'
        ) from error
