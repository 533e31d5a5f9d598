"""The threads that are the tiles: their teams, barriers and shares of the work."""
