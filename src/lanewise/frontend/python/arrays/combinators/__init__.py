"""The operations on whole arrays: `lw.map`, `lw.reduce`, subscripts and the rest."""
