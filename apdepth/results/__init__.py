"""What a prediction gives, and the files that hold it. Nothing here needs torch."""
