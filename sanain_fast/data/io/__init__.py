"""Files to arrays and back: the formats, their geometry, and finding files under a folder."""
