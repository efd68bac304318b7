"""The exceptions that are the user's to fix."""


class SedstreamError(Exception):
    """Bad input or a missing resource. The message is one line that names the cause."""


class SourceUnavailableError(SedstreamError):
    """A live source gives no audio now, and may later."""
