"""What the HTTP API and local mode ask of the controller."""
