"""The compiler's driver: from a definition and its settings to checked, lowered and loaded programs."""
