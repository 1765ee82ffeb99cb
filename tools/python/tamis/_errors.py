"""What can go wrong."""


class Error(Exception):
    """The base of this package's errors. `code` is the router's word for a refusal, such as "denied"."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class ConnectError(Error, ConnectionError):
    """The router cannot be reached, does not answer, or ended the connection."""


class UnconfirmedError(ConnectError):
    """The connection broke and was made again, so events published before that may be lost."""


class RefusedError(Error):
    """The router refused a request or an event, or ended a subscription."""


class FilterError(RefusedError, ValueError):
    """A filter does not parse, or does not fit its type. The message marks the place."""


class EventError(Error, ValueError):
    """An event does not fit its type, and was not sent."""


class ClosedError(Error):
    """The client or subscription has been closed, or has come to its end."""


class EndOfStream(ClosedError):
    """A subscription has given all that it was asked for."""
