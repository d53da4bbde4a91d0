"""The Client, and the connections that it uses. The public names are in `jobgate` itself."""
