"""Draws the results of `halfwave study`."""
