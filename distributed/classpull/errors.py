"""The errors that callers can tell apart."""


class InputError(ValueError):
    """The data, a file or a setting cannot be used. The message names the cause."""


class ClusterError(RuntimeError):
    """The cluster cannot run the work: it is unreachable, or lacks resources or shared storage."""
