"""Decides whether a link is right: against nvlink, and by itself."""
