"""Seeing into a running gateway, and into the machine that it is to run on."""
