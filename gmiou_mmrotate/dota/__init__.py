"""Labels, tiles, merging, scoring and submission. Nothing here needs torch."""
