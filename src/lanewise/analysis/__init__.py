"""Analyses that compute facts about a kernel and leave it unchanged."""
