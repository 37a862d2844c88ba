"""What is fitted on a cohort of other people, in the client: centring, thresholds and aggregates."""
