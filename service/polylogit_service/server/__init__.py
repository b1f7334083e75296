"""What `polylogit serve` puts around the app: processes, sockets, connections and the fast path."""
