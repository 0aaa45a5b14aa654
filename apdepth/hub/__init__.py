"""Finding, loading and uploading models, in folders and on the Hub."""
