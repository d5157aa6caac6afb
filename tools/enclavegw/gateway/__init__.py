"""A running gateway: `enclavegw up`, and the changes that `apply` and `swap` make to it."""
