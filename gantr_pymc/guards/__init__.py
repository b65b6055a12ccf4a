"""What stands between a user and a mishap: limits, messages, progress, Ctrl-C and safe writes."""
