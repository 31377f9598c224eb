"""The Python behind the commands in tools/. README.md there is the map."""
