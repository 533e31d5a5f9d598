"""One import rule for each op of the `ai.graphcore` domain, in files by family.

Attributes keep the names that they have in models, so some keywords are in camel case.
"""

from ..registry import register_folder

register_folder(__name__)
