"""What a prediction returns, the files that it is saved as, and the folder that holds them."""
