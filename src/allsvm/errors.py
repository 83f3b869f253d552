"""The errors that allsvm raises for a cause that the user can mend."""


class InputError(ValueError):
    """A file or an option that cannot be used. The message gives the cause and the way out."""


class NoLabelsError(InputError):
    """A file has no column of labels, or nothing in it."""


class NotSeparableError(ValueError):
    """With `C=inf`, this machine's constraints cannot all be met."""


class DataNote(UserWarning):
    """Something in the data was left out or read in a way that its owner should know of."""
