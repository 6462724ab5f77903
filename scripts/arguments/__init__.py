"""Each command's options. Nothing here imports torch, so help and mistakes are answered at once."""
