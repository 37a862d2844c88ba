"""Web pages over the SDK, for the people who run a site. It stores nothing, and keeps its sessions in memory."""
