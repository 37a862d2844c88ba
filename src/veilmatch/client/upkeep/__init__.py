"""What keeps the stored data in order: packing, erasing, rotating keys and upgrading."""
