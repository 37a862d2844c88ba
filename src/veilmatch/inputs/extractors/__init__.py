"""From photos to embeddings, in the client. Libraries of the extra `faces` load only when a photo is read."""
