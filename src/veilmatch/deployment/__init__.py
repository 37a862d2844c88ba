"""What an operator does to the folders of a deployment: making, backing up, restoring and locking them."""
