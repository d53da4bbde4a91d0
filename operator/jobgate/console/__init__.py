"""The web console: server-rendered pages over the Client, for one user on loopback."""
