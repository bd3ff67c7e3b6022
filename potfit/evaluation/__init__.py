"""Errors on labelled frames, and their breakdowns."""
