"""Draws a study: that of `halfwave.study`, or the results of the program's `halfwave study`."""
