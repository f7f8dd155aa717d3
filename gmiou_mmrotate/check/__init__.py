"""What `gmiou check` reads and reports."""
