"""Errors that a user can correct. Each message names the cause and the remedy."""


class UserError(Exception):
    """Shown as one message, never as a traceback."""


class InsufficientDataError(UserError):
    """A method has too little data for a result. Its asset stores empty tables and this reason."""


class CorruptLakeError(UserError):
    """The manifest or a Parquet file is missing, corrupt or out of date."""

    def __str__(self) -> str:
        return f"{self.args[0]} Nothing was changed. `groundswell check --repair` repairs the home."
