"""An attested client: `enclavegw client`."""
