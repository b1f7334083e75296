"""From bodies to replies, a batch at a time, with no knowledge of HTTP or of any format."""
