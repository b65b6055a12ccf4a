"""What stands between a user and a mishap: limits, arguments, messages, Ctrl-C and safe writes."""
