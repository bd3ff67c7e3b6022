"""The error that potfit raises on bad input, and the category of its warnings."""


class PotfitError(Exception):
    """Bad input. The message names the file, the place in it and the remedy."""


class PotfitWarning(UserWarning):
    """Something that the user should know, although the work goes on."""
