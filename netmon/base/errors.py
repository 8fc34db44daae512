"""Defines the errors whose messages are written for the user."""


class NetmonError(Exception):
    """The base class of netmon's errors. The commands print them as one line, with no traceback."""


class InputError(NetmonError):
    """An option, a setting or a file is wrong."""


class TooLargeError(InputError):
    """The input is over a size limit."""


class DamagedError(InputError):
    """The input is damaged or cut short."""


class CollectorError(NetmonError):
    """The collector could not be reached, or refused a request."""

    def __init__(self, message: str, status_code: int | None = None) -> None:
        super().__init__(message)
        self.status_code = status_code


class ProbeError(NetmonError):
    """A probe could not run. This says nothing about the fabric."""
