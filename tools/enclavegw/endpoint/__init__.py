"""A tenant's endpoint on a VM: `enclavegw endpoint`."""
