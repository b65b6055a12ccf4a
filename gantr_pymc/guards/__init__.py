"""Safeguards: limits, messages, progress, Ctrl-C and safe writes."""
