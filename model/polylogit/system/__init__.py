"""What the library asks of the operating system: files, cores and memory."""
