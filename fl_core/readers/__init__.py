"""Users' own data. The ways in are `files.describe` and `files.read_samples`."""
