"""The wire formats. Each module declares its routes, and chooses their readers and writers."""
