"""Users' files and photos, and the extractors that turn photos into embeddings. Nothing here holds a key."""
