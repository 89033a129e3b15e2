"""What users write with. Nothing here compiles or runs a program.

- Annotations: `spellings`, `sizes`, `struct` and `mail`.
- Names that work only in compiled code: `stubs` and `names`.
- A decorated function and its source: `definition`, `file_text`, `source`, `functions` and `pickling`.
- What the annotations mean: `signature/`.

Users' pickles name the classes of the annotations, `Stub`, `FileText`, the definitions and the loaders in `pickling`.
Moving or renaming one of those makes such pickles unreadable.
"""
