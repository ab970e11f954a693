"""Errors that the user can correct. The CLI prints them without a traceback."""


class InputError(ValueError):
    """A file, option or table cannot be used as given."""


class LeakError(InputError):
    """A model used information that is unavailable at prediction time."""


class TooFewCases(InputError):
    """An analysis needs more septic patients than the data contain."""
