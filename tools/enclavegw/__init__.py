"""The commands of the enclavegw IPsec gateway."""

__version__ = "0.1.0"


class Failure(Exception):
    """Something went wrong that the user can understand from the message alone."""
