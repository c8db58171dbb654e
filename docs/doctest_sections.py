"""Lets mkdocstrings show a docstring's "Example:" section as code; it knows only the plural."""

import re

import griffe


class DoctestSections(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring is not None:
            obj.docstring.value = re.sub(r"^Example:$", "Examples:", obj.docstring.value, flags=re.MULTILINE)
