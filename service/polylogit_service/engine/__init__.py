"""From a body to a reply, with no knowledge of HTTP or of any format: `Admitted → Job → Result → Reply`."""
