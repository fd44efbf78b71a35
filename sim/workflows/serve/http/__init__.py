"""A server's side that faces clients: its protocols, its routes, its console and where they run."""
