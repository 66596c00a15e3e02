"""The errors that a user can cause, as opposed to faults in nearkin."""

import importlib
from types import ModuleType


class InputError(ValueError):
    """Data, a parameter or a file cannot be used. The message names the cause."""


class ModelFileError(InputError):
    """A saved file is damaged, foreign, or from a newer release."""


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs nearkin's '{extra}' extra. "
            f'Install it from a checkout with: pip install ".[{extra}]"'
        ) from error
