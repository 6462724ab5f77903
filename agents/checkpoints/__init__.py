"""What is saved, and how earlier formats are read."""
