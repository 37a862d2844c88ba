"""People in the SDK: enrolling them, their records, finding them, their leaving, and their history."""
