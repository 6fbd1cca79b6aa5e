"""Errors whose message is written for the user: one line, no traceback."""


class ThingwatchError(Exception):
    """Something that the user can mend."""


class InputError(ThingwatchError):
    """An input cannot be read, or does not fit the job."""


class ModelError(ThingwatchError):
    """A model folder is missing, damaged or of the wrong kind."""


class UsageError(ThingwatchError):
    """An argument or setting is wrong."""


def cause_of(error: Exception) -> str:
    """The reason alone, for a line that already names the file."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return str(error)
