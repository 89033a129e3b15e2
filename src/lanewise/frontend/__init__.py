"""From a source language to typed IR."""
