"""The configuration for the other end of a site's tunnels, with a module for each kind of peer."""
