"""What Python programs import. The public names are in `jobgate` itself."""
