"""Inspecting and controlling a running gateway from outside, and checking the machine that it is to run on."""
