"""The error for a table or figure that does not apply."""

from simstudy.errors import InputError


class NotAvailable(InputError):
    """The study or fit lacks what a table or figure needs. A report prints the reason in its place."""
